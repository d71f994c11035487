// An engine that asks through shared memory, for the bridge's tests. It obeys lines on stdin:
//
//   ask N SEED   N requests, printing each reply's floats     send SEED, collect   the two halves
//   code C       send any code, such as 2 to quit             unlink semaphore, unlink segment

#include <fcntl.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

constexpr int kInputs = 128, kOutputs = 65;
sem_t* turn;
int32_t* words;

void send(int seed) {
  for (int at = 0; at < kInputs; ++at) words[1 + at] = at < 64 ? (seed + at) % 5 : seed;
  words[0] = 0;
  sem_post(turn);
}

void collect() {
  for (sem_wait(turn); words[0] != 1; sem_wait(turn)) {
    sem_post(turn);
    sched_yield();
  }
  float outputs[kOutputs];
  std::memcpy(outputs, words + 1, sizeof outputs);
  for (float output : outputs) std::printf("%g ", output);
  std::puts("");
}

int main(int, char** argv) {
  const int size = std::atoi(argv[3]), file = shm_open(argv[2], O_CREAT | O_EXCL | O_RDWR, 0600);
  turn = sem_open(argv[1], O_CREAT | O_EXCL, 0600, 0);
  if (file < 0 || turn == SEM_FAILED || ftruncate(file, size)) return std::perror("engine"), 1;
  words = static_cast<int32_t*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));

  char line[80];
  int a, b;
  while (std::puts("ok"), std::fflush(stdout), std::fgets(line, sizeof line, stdin)) {
    if (std::sscanf(line, "ask %d %d", &a, &b) == 2) {
      for (int at = 0; at < a; ++at) send(b + at), collect();
    } else if (std::sscanf(line, "send %d", &a) == 1) {
      send(a);
    } else if (std::sscanf(line, "code %d", &a) == 1) {
      words[0] = a, sem_post(turn);
    } else if (!std::strcmp(line, "collect\n")) {
      collect();
    } else if (!std::strcmp(line, "unlink semaphore\n")) {
      sem_unlink(argv[1]);
    } else if (!std::strcmp(line, "unlink segment\n")) {
      shm_unlink(argv[2]);
    } else {
      return 1;
    }
  }
}
