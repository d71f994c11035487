"""Which roles `up` runs, and the command line of each."""

import logging
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from inspect import get_annotations
from typing import Any, NamedTuple

from broker.registry.catalog import OWN_LOOP, Catalog
from broker.wire.errors import BadRequest
from broker.wire.keys import check_namespace
from workers.games import BUILT_IN, load_game, needs_no_code
from workers.models.encoding import Encoding
from workers.models.networks import is_built_in, is_trainable
from workers.models.runtimes.gpus import VISIBLE, find_gpus
from workers.models.sources.specs import ModelSpec, may_be_a_saved_model, parse_specs
from workers.options.roles import NetworkOptions, ServingOptions, TrainingOptions, UpOptions
from workers.process.cores import available_cores, usual_threads
from workers.process.network_access import NetworkAccess
from workers.process.server import choose_port
from workers.process.supervisor import Program
from workers.runs.folder import ModelFolder
from workers.runs.recalling import with_stored_game, with_stored_source
from workers.runs.settings import PLAYING, SERVING, flag, given_among, in_force

log = logging.getLogger(__name__)

SERVICES, CLIENTS = 1, 2
"""The supervisor's layers above Redis."""

_PLYFLEET = (sys.executable, "-P", "-m", "cli")  # -P: never a cli.py of the user's
_USUAL_GATEWAY_PORT = 8000
_EVERY_ROLE = ("namespace", "log_format", "log_level", "hang_seconds")
_OF_THE_RUN = ("planes", "device", "data_dir", "unset")
_SERVER = ("port", "listen", "redis_memory_mb")
_GATING = ("gate", "threshold", "gate_games")
_PLAYING = ("actors", "simulations", "games_at_once", *_GATING)


class Shares(NamedTuple):
    actors: int
    threads: int  # for the worker, and as many for the trainer


def share_cores(cores: int) -> Shares:
    """Inference and training cost about the same, and an actor feeds several threads."""
    actors = max(1, cores // 4)
    return Shares(actors, max(1, (cores - actors + 1) // 2))


class FleetPlan:
    def __init__(self, given: UpOptions) -> None:
        self.options = given
        self._shares = share_cores(available_cores())
        self.specs = parse_specs(given.model, *given.network, given.signature)
        self.playing = given_among(PLAYING, vars(given))
        self._refuse_idle_options()
        for spec in self.specs:
            if given.fresh and not (spec.source or spec.game):
                raise BadRequest(f"--fresh keeps nothing, so give {spec.name}'s source or --game")
        self.access = (
            NetworkAccess(given.listen, check_namespace(given.namespace)) if given.listen else None
        )
        self.gateway_port = (
            choose_port(given.gateway_port, _USUAL_GATEWAY_PORT) if given.gateway else None
        )
        self.grpc_port = None if given.grpc_port is None else choose_port(given.grpc_port)

    def recall(self) -> None:
        """Fill in each model's source and game, where they are left out, from its folder."""
        given = self.options
        for place, spec in enumerate([] if given.fresh else self.specs):
            folder = ModelFolder(given.data_dir, spec.name)
            spec = with_stored_source(spec, folder)
            plays = given.selfplay or not given.no_trainer or spec.name in BUILT_IN
            self.specs[place] = with_stored_game(spec, folder) if plays and not given.game else spec

    def environment(self, url: str) -> dict[str, str]:
        """The variables that `up` has read are blanked: it alone decides which role gets what."""
        blank = {f"PLYFLEET_{name.upper()}": "" for name in vars(self.options)}
        shared = {"redis": url, **self._pick(*_EVERY_ROLE)}
        fleet = {f"PLYFLEET_{name.upper()}": str(value) for name, value in shared.items()}
        return {**blank, **fleet, "TYPER_USE_RICH": "0"}  # so that a usage error is one line

    def workers(self) -> list[Program]:
        """One for each GPU. By the environment, since `auto` must still allow the CPU."""
        spreads = self.options.device in ("auto", "gpu") and self.options.runtime != "litert"
        gpus = find_gpus().names if spreads else []
        if len(gpus) < 2:
            return [self.worker()]
        return [
            replace(self.worker(len(gpus)), name=f"worker gpu:{n}", environment={VISIBLE: gpu})
            for n, gpu in enumerate(gpus)
        ]

    def worker(self, among: int = 1) -> Program:
        usual = self._shares.threads if self.options.selfplay else usual_threads(alone=False)
        threads = self.options.threads or max(1, usual // among)
        serving = self._handed_on(ServingOptions) | self._networks()
        return _role("worker", "worker", SERVICES, **serving, threads=threads)

    def gateway(self, catalogs: Iterable[Catalog | None] = ()) -> Program:
        given = given_among(SERVING, vars(self.options))
        sizes = [in_force(catalog, given).get("max_message_mb") for catalog in (*catalogs, None)]
        limit = {"max_message_mb": max(filter(None, sizes), default=None)}
        own = sorted({s.game for s in self.specs if s.game and not needs_no_code(s.game)})
        ports = {"port": self.gateway_port, "grpc_port": self.grpc_port}
        return _role("gateway", "gateway", CLIENTS, game=own, **ports, **limit)

    def trainer(self, spec: ModelSpec, catalog: Catalog) -> Program | None:
        if self.options.no_trainer:
            return None
        if reason := self._why_untrainable(catalog):
            log.info("%s gets no trainer: %s", spec.name, reason)
            return None
        is_file = spec.source not in (None, *BUILT_IN)
        return _role(
            "trainer",
            self._name("trainer", spec),
            SERVICES,
            model=_typed(spec),
            game=spec.game,
            **self._pick(*(("outputs",) if is_file else ("blocks", "filters"))),
            **self._handed_on(TrainingOptions),
            threads=self.options.trainer_threads or self._shares.threads,
        )

    def players(self, spec: ModelSpec, catalog: Catalog) -> Iterator[Program]:
        """The actors and the arena. Among several models, one that cannot play gets none."""
        given = self.options
        if not given.selfplay:
            return
        if len(self.specs) > 1 and (reason := _why_no_play(spec, catalog)):
            log.info("%s gets no self-play: %s", spec.name, reason)
            return
        stored = in_force(catalog, self.playing)
        common = {"model": spec.name, "game": spec.game}
        actors = given.actors or self._shares.actors
        for number in range(1, actors + 1):
            name = self._name(f"actor {number}" if actors > 1 else "actor", spec)
            playing = self._pick("games_at_once", *(("algorithm",) if given.no_trainer else ()))
            yield _role(
                "selfplay",
                name,
                CLIENTS,
                **common,
                **playing,
                simulations=stored.get("simulations"),
            )
        if not given.no_arena:
            gating = self._pick("gate", "data_dir")
            gating |= {"threshold": stored.get("threshold"), "games": stored.get("gate_games")}
            gating["no_gate"] = given.gate is False
            yield _role("arena", self._name("arena", spec), CLIENTS, **common, **gating)

    def _networks(self) -> dict[str, Any]:
        """The worker's models, and those options for them that one of them still has use for."""
        specs = self.specs
        files = [spec for spec in specs if spec.source not in (None, *BUILT_IN)]
        return {
            "model": list(map(_typed, specs)),
            "game": specs[0].game if len(specs) == 1 else self.options.game,
            "outputs": next((",".join(spec.outputs) for spec in files if spec.outputs), None),
            "signature": next((s.signature for s in files if may_be_a_saved_model(s)), None),
            **(self._pick("blocks", "filters") if len(files) < len(specs) else {}),
        }

    def _why_untrainable(self, catalog: Catalog) -> str | None:
        algorithm = self.options.algorithm or catalog.algorithm
        if algorithm == OWN_LOOP:
            return "a loop of your own trains it; give an --algorithm to change that"
        if not is_trainable(catalog.line[0].manifest):
            return "only Keras models can be trained"
        if catalog.signature.policy_output is None and algorithm is None:
            return "it has no policy output; name one with --outputs, or bring an --algorithm"
        return None

    def _refuse_idle_options(self) -> None:
        given = self.options
        for idle, names, why in (
            (not given.selfplay, _PLAYING, "needs --selfplay"),
            (given.no_arena, _GATING, "needs the arena; drop --no-arena"),
            (not given.gateway, ("gateway_port", "grpc_port"), "needs --gateway"),
            (given.redis, _SERVER, "is for the private server, which --redis replaces"),
        ):
            for name in names:
                if idle and getattr(given, name) is not None:
                    raise BadRequest(f"{flag(name)} {why}")

    def _pick(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self.options, name) for name in names}

    def _handed_on(self, group: type[NetworkOptions]) -> dict[str, Any]:
        """The options that a group declares itself, and those that both worker and trainer need."""
        return self._pick(*get_annotations(group), *_OF_THE_RUN)

    def _name(self, role: str, spec: ModelSpec) -> str:
        return f"{spec.name} {role}" if len(self.specs) > 1 else role


def _typed(spec: ModelSpec) -> str:
    return f"{spec.name}={spec.source}" if spec.source else spec.name


def _why_no_play(spec: ModelSpec, catalog: Catalog) -> str | None:
    manifest = catalog.line[0].manifest
    game = spec.game or (catalog.game if needs_no_code(catalog.game) else None)
    if game is None:
        return "it plays no built-in game, and no --game is given"
    if is_built_in(manifest):
        return None  # it was made for its game, whose rules take seconds to load
    try:
        Encoding(load_game(game), spec.name, catalog.signature, catalog.planes).value_outputs()
    except BadRequest as error:
        return str(error)
    return None


def _role(command: str, name: str, layer: int, **options: Any) -> Program:
    words = [*_PLYFLEET, command]
    for option, given in options.items():
        spelt = "--from" if option == "start_from" else flag(option)
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is True:
                words.append(spelt)
            elif value is not None and value is not False:
                words.append(f"{spelt}={value}")
    return Program(name, words, layer=layer)
