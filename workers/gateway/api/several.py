"""Several models in one call, as Ludwig's multi-model server answers it. Each fails alone."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from broker import BadRequest, FleetError, ModelInfo, Unavailable
from broker.client.calls import check_timeout
from broker.wire.errors import brief
from broker.wire.messages import check_version
from broker.wire.tensors import Array
from workers.gateway.answers import answer, describe, status_of
from workers.gateway.api.fields import Field, as_input, as_text, is_blank
from workers.gateway.api.forms import read_fields
from workers.gateway.api.outputs import ReplySize, as_json
from workers.gateway.api.protocol import refuse_sequences
from workers.gateway.api.tables import Table, read_dataset
from workers.gateway.context import Context
from workers.gateway.memory import compute, hold, size_of
from workers.gateway.model_cache import unknown

Ask = Callable[[ModelInfo, dict[str, Any]], Awaitable[dict[str, Any]]]

# When every model fails with one of these, it is the whole call's status, for retrying clients.
_SHARED_STATUSES = {413, 429, 503, 504}


class Several:
    def __init__(self, context: Context) -> None:
        self._fleet, self._models, self._settings = context.fleet, context.models, context.settings

    def routes(self) -> list[Route]:
        return [
            Route("/predict", self.predict, methods=["POST"]),
            Route("/batch_predict", self.batch_predict, methods=["POST"]),
            Route("/", self.home),
        ]

    async def home(self, request: Request) -> Response:
        names = list(await self._models.entries())
        document = {"message": "plyfleet is up; its API page is at /docs", "models": names}
        return answer(document, headers={"Vary": "Accept"})  # browsers get the dashboard

    async def predict(self, request: Request) -> Response:
        fields = await read_fields(request, self._settings.max_body)

        async def ask(info: ModelInfo, options: dict[str, Any]) -> dict[str, Any]:
            _check_present(info, fields, "field")
            inputs = await compute(_inputs, info, fields)
            size = ReplySize(info.outputs, info.outputs, _rows_in(info, inputs))
            size.add(prediction := await self._fleet.submit(info.name, inputs, **options))
            outputs = await compute(
                lambda: {n: as_json(prediction[n], spec.dtype) for n, spec in info.outputs.items()}
            )
            return {"version": prediction.version, "predictions": outputs}

        return await self._ask_each(request, fields, ask)

    async def batch_predict(self, request: Request) -> Response:
        fields = await read_fields(request, self._settings.max_body)
        dataset = await compute(read_dataset, fields, self._settings.max_body)

        async def ask(info: ModelInfo, options: dict[str, Any]) -> dict[str, Any]:
            _check_present(info, dataset.columns, "column")
            table = Table(self._fleet, info, await compute(dataset.rows, info), options)
            data = await table.predict()
            split = {"index": dataset.index, "columns": list(info.outputs), "data": data}
            return {"version": table.version, "predictions": split}

        return await self._ask_each(request, fields, ask)

    async def _ask_each(self, request: Request, fields: dict[str, Any], ask: Ask) -> Response:
        options = _options(request.query_params, self._settings.timeout)
        models = await self._chosen(request.query_params.get("model", fields.get("model")))

        async def outcome(model: str) -> tuple[int, dict[str, Any]]:
            try:
                info = await self._models.serving(model)
                own, inputs = options, info.signature.accepted
                if "sequence_id" not in inputs:
                    refuse_sequences(fields)
                if "version" in fields and "version" not in inputs:
                    own = options | {"version": _plain(fields["version"], "version")}
                return 200, {"status": "success", **await ask(info, own)}
            except FleetError as error:
                return status_of(error), {"status": "failed", **describe(error)}

        statuses, results = zip(*await asyncio.gather(*map(outcome, models)), strict=True)
        shared = len(set(statuses)) == 1 and statuses[0] in _SHARED_STATUSES
        return answer(dict(zip(models, results, strict=True)), statuses[0] if shared else 200)

    async def _chosen(self, given: Any) -> list[str]:
        wanted = _model_names(given)
        known = await self._models.names(wanted)
        if strangers := [name for name in wanted if name not in known]:
            raise BadRequest(unknown(strangers[0], known))
        if not known:
            raise Unavailable("the fleet has no models yet; a worker registers those it serves")
        return wanted or known


def _plain(value: Any, field: str) -> Any:
    return as_text(value.content, field) if isinstance(value, Field) else value


def _model_names(given: Any) -> list[str]:
    names: list[str] = []
    for part in given if isinstance(given, list) else [] if given is None else [given]:
        if not isinstance(text := _plain(part, "model"), str):
            raise BadRequest(f"model: expected names with commas between, got {brief(text)}")
        names += filter(None, map(str.strip, text.split(",")))
    return list(dict.fromkeys(names))


def _options(query: Mapping[str, str], longest: float) -> dict[str, Any]:
    """From the query string, where they cannot be mistaken for a model's inputs."""
    refuse_sequences(query)
    priority = query.get("priority", "normal")
    if priority not in ("normal", "low"):
        raise BadRequest(f"priority: expected 'normal' or 'low', got {brief(priority)}")
    try:
        timeout = check_timeout(min(float(query.get("timeout", longest)), longest))
    except ValueError:
        raise BadRequest(f"timeout: expected seconds, got {brief(query['timeout'])}") from None
    return {
        "version": check_version(query.get("version")),
        "timeout": timeout,
        "priority": priority,
    }


def _check_present(info: ModelInfo, given: Mapping[str, Any], what: str) -> None:
    if missing := [f"{n!r} ({spec})" for n, spec in info.inputs.items() if n not in given]:
        raise BadRequest(f"missing input: expected a {what} for {', '.join(missing)}")


def _inputs(info: ModelInfo, fields: Mapping[str, Any]) -> dict[str, Array]:
    inputs = {
        name: as_input(fields[name], spec, name)
        for name, spec in info.signature.accepted.items()
        if name in info.inputs or not is_blank(fields.get(name), spec)
    }
    hold(sum(map(size_of, inputs.values())))  # each model gets a copy
    return inputs


def _rows_in(info: ModelInfo, inputs: Mapping[str, Array]) -> int:
    """0 for a lone row, and for shapes that the client is about to refuse."""
    has_rows = all(spec.describes(inputs[name]) for name, spec in info.inputs.items())
    return info.signature.rows_in(inputs) if has_rows else 0
