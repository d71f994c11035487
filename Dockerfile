# docker build -t plyfleet .
# docker build -t plyfleet-gpu --build-arg EXTRAS=gpu,onnx .  (ONNX models stay on the CPU)
# docker build -t plyfleet-onnx --build-arg EXTRAS=onnxruntime,gateway .  (no TensorFlow)
# docker build -t plyfleet-gpu --build-arg EXTRAS=onnxruntime-gpu,player .  (ONNX models on a GPU)
FROM python:3.11-slim

# CUDA comes from pip, with either GPU extra, and the driver from the node: one base serves all.
ARG EXTRAS=onnx
COPY . /src
# The pins are uv's, as in the Makefile, and pip refuses one of them.
RUN pip install --no-cache-dir -c /src/constraints.txt uv
RUN uv pip install --system --no-cache --compile-bytecode -c /src/constraints.txt "/src[$EXTRAS]"

# Compile the games and the search here, for any CPU, and not at the start of each container.
ENV NUMBA_CPU_NAME=generic
RUN NUMBA_CACHE_DIR=/opt/kernels python -c 'from workers.games import load_game; from workers.search.search import compile_kernels; from workers.search.engine import compile_engine; game = load_game("tictactoe"); compile_kernels(game); compile_engine(game)'

# Every cache goes under /tmp, so the rest may be read-only. Keras's and the Hub's follow HOME.
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home plyfleet
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/kernels PYTHONUNBUFFERED=1
USER 10001
WORKDIR /tmp

# numba reads a cache only from a folder that it can write to.
ENTRYPOINT ["sh", "-c", "cp -R /opt/kernels /tmp/ && exec plyfleet \"$@\"", "plyfleet"]
CMD ["--help"]
