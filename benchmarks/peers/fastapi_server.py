"""A design that people write by hand: FastAPI, JSON, and `predict` on whatever has queued."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

import numpy as np
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from benchmarks.peers import keras_network
from benchmarks.peers.settings import SETTINGS

queue: asyncio.Queue[tuple[np.ndarray, asyncio.Future]] = asyncio.Queue()


async def run_batches(predict) -> None:
    while True:
        waiting = [await queue.get(), *(queue.get_nowait() for _ in range(queue.qsize()))]
        requests = [boards for boards, _ in waiting]
        replies = await asyncio.to_thread(keras_network.answer_batch, predict, requests)
        for (_, future), reply in zip(waiting, replies, strict=True):
            future.set_result(reply)


@asynccontextmanager
async def lifespan(_: FastAPI):
    model, sample = keras_network.load()
    predict = partial(model.predict, batch_size=256, verbose=0)
    keras_network.warm_up(predict, sample)
    batching = asyncio.create_task(run_batches(predict))
    yield
    batching.cancel()


app = FastAPI(lifespan=lifespan)


@app.post("/predict")
async def predict(request: Request) -> JSONResponse:
    future = asyncio.get_running_loop().create_future()
    queue.put_nowait((np.array((await request.json())["board"], np.uint8), future))
    return JSONResponse({name: output.tolist() for name, output in (await future).items()})


if __name__ == "__main__":
    uvicorn.run(
        app,
        host="127.0.0.1",
        port=SETTINGS["port"],
        log_level="error",
        access_log=False,
        timeout_keep_alive=60,
    )
