// Asks a fleet for a tic-tac-toe move: one XADD and one BLPOP, as docs/wire.md describes.
//
//   ./client HOST PORT [BOARD [MODEL]]    BOARD is nine of x (to move), o and ., row by row
//
// The server's password, if it has one, is in PLYFLEET_REDIS_PASSWORD.

#include <hiredis/hiredis.h>

#include <cstdlib>
#include <cstring>
#include <iostream>
#include <map>
#include <memory>
#include <msgpack.hpp>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

constexpr int kWaitSeconds = 10;

struct Tensor {
  std::string dtype;
  std::vector<int64_t> shape;  // rows first
  std::vector<char> data;      // msgpack packs a vector of char as bin
  MSGPACK_DEFINE_MAP(dtype, shape, data);
};

struct Request {
  int v = 1;
  std::string id;
  int ttl_ms = kWaitSeconds * 1000;
  std::map<std::string, Tensor> inputs;
  MSGPACK_DEFINE_MAP(v, id, ttl_ms, inputs);
};

struct Reply {
  std::string id;
  int64_t version = 0;
  std::map<std::string, Tensor> outputs;
  std::map<std::string, std::string> error;
  MSGPACK_DEFINE_MAP(id, version, outputs, error);
};

std::string new_id() {
  std::random_device random;
  std::string id;
  while (id.size() < 24) id += "0123456789abcdef"[random() % 16];
  return id;
}

auto receive(redisContext* redis) {
  void* received = nullptr;
  if (redisGetReply(redis, &received) != REDIS_OK) throw std::runtime_error(redis->errstr);
  std::unique_ptr<redisReply, decltype(&freeReplyObject)> answer(
      static_cast<redisReply*>(received), freeReplyObject);
  if (answer->type == REDIS_REPLY_ERROR) throw std::runtime_error(answer->str);
  return answer;
}

Reply predict(redisContext* redis, const std::string& model, std::map<std::string, Tensor> inputs) {
  Request request;
  request.id = new_id();
  request.inputs = std::move(inputs);
  msgpack::sbuffer body;
  msgpack::pack(body, request);

  // Both commands leave in one write, so a call costs one round trip.
  const std::string prefix = "plyfleet:{" + model + "}:";
  redisAppendCommand(redis, "XADD %srequests * body %b", prefix.c_str(), body.data(), body.size());
  redisAppendCommand(redis, "BLPOP %sreply:%s %d", prefix.c_str(), request.id.c_str(), kWaitSeconds);
  receive(redis);
  const auto popped = receive(redis);
  if (popped->type == REDIS_REPLY_NIL) throw std::runtime_error("no worker answered for " + model);

  const redisReply* bytes = popped->element[1];
  Reply reply = msgpack::unpack(bytes->str, bytes->len)->as<Reply>();
  if (reply.id != request.id) throw std::runtime_error("the reply is for another request");
  if (!reply.error.empty())
    throw std::runtime_error(reply.error["code"] + ": " + reply.error["message"]);
  return reply;
}

// The wire is little-endian, like x86 and ARM.
std::vector<float> floats(const Tensor& tensor) {
  if (tensor.dtype != "float32") throw std::runtime_error("expected float32, got " + tensor.dtype);
  std::vector<float> values(tensor.data.size() / sizeof(float));
  std::memcpy(values.data(), tensor.data.data(), values.size() * sizeof(float));
  return values;
}

// One row of two planes: the mover's pieces, then the opponent's.
Tensor planes(const std::string& board) {
  if (board.size() != 9 || board.find_first_not_of("xo.") != std::string::npos)
    throw std::runtime_error("a board is nine of x, o and .");
  Tensor tensor{"uint8", {1, 2, 3, 3}, {}};
  for (char side : {'x', 'o'})
    for (char square : board) tensor.data.push_back(square == side);
  return tensor;
}

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("usage: client HOST PORT [BOARD [MODEL]]");
  const std::string board = argc > 3 ? argv[3] : ".........";
  const std::string model = argc > 4 ? argv[4] : "tictactoe";

  const timeval patience{kWaitSeconds + 5, 0};
  const std::unique_ptr<redisContext, decltype(&redisFree)> redis(
      redisConnectWithTimeout(argv[1], std::stoi(argv[2]), patience), redisFree);
  if (!redis || redis->err) throw std::runtime_error(redis ? redis->errstr : "out of memory");
  redisSetTimeout(redis.get(), patience);
  if (const char* password = std::getenv("PLYFLEET_REDIS_PASSWORD")) {
    redisAppendCommand(redis.get(), "AUTH %s", password);
    receive(redis.get());
  }

  const Reply reply = predict(redis.get(), model, {{"board", planes(board)}});
  const std::vector<float> policy = floats(reply.outputs.at("policy"));
  int best = -1;
  for (int square = 0; square < 9; ++square)
    if (board[square] == '.' && (best < 0 || policy.at(square) > policy.at(best))) best = square;
  std::cout << "version " << reply.version << ", move " << best << ", value "
            << floats(reply.outputs.at("value")).at(0) << "\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
