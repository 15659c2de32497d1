"""A process that answers requests. Both ways, JSON holds a nested list for each tensor."""

import asyncio
import json
import os
from typing import Any

import numpy as np
from models.serve.loopback import confine_replica
from numpy.typing import NDArray
from starlette.requests import Request
from starlette.responses import Response

import tensmith


class BadRequest(Exception):
    pass


def to_array(values: Any, info: tensmith.TensorInfo) -> NDArray[Any]:
    """NumPy alone would cut 1.5 to 1, wrap 300 to a byte, and read None as NaN."""
    dtype = np.dtype(info.dtype)
    try:
        given = np.array(values)
    except ValueError as error:
        raise BadRequest(f"input {info.name!r} has rows of different lengths") from error
    if given.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            array = given.astype(dtype)
        if dtype.kind in "fc" or np.array_equal(array, given):
            return array
    raise BadRequest(f"input {info.name!r} must hold numbers of type {info.dtype}")


class Replica:
    def __init__(self, path: str, weights: str | None, threads: int):
        confine_replica()
        os.environ["TENSMITH_NUM_THREADS"] = str(threads)  # which the first call reads
        self.model = tensmith.load(path)
        self.inputs = {info.name: info for info in self.model.inputs + self.model.optional_inputs}
        self.weights = weights
        if weights:  # so a replica that Serve starts again has the newest too
            self.model.load_weights(weights)

    # These two leave the event loop free: the model releases the GIL while it works.

    async def __call__(self, request: Request) -> Response:
        status, answer = await asyncio.to_thread(self.answer, await request.body())
        return Response(answer, status, {"X-Replica": str(os.getpid())}, "application/json")

    async def reload(self) -> str | None:
        """Gives the reason if the weights stay as they were."""
        try:
            await asyncio.to_thread(self.model.load_weights, self.weights or [])
        except tensmith.Error as error:
            return str(error)
        return None

    def answer(self, body: bytes) -> tuple[int, str]:
        try:
            outputs = self.model(**self.parse(body))
        except tensmith.InternalError:
            raise
        except (BadRequest, tensmith.Error) as error:
            return 400, json.dumps({"error": str(error)})
        pairs = zip(self.model.outputs, outputs, strict=True)
        return 200, json.dumps({info.name: output.tolist() for info, output in pairs})

    def parse(self, body: bytes) -> dict[str, NDArray[Any]]:
        try:
            given = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise BadRequest(f"the body is not JSON: {error}") from error
        if not isinstance(given, dict) or not given.keys() <= self.inputs.keys():
            raise BadRequest(f"the body must be an object with the inputs {list(self.inputs)}")
        return {name: to_array(values, self.inputs[name]) for name, values in given.items()}
