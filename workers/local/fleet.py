"""The life of `up`: start Redis, restore, start the roles, watch them, and stop in order."""

import logging
import threading
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from broker.connection.addresses import forget_address, record_address
from broker.connection.backoff import UntilStopped
from broker.connection.transport import Transport
from broker.registry.directory import Directory
from broker.registry.presence import Member, Stats, starting, stats_of
from broker.registry.stats import BY_ROLE, TrainerStats, WorkerStats
from broker.wire.errors import FleetError
from workers.local.joining import how_to_join
from workers.local.parting import parting_words
from workers.local.plan import SERVICES, FleetPlan
from workers.local.starting import StartingRoles
from workers.models.sources.specs import ModelSpec
from workers.options.roles import UpOptions
from workers.process.durable import DiskTrouble, lock_folder, using_disk
from workers.process.monitor import Monitor
from workers.process.probes import Family
from workers.process.server import PrivateServer, choose_port
from workers.process.supervisor import CannotStart, Child, Program, Supervisor
from workers.report.observer import Observer, Report
from workers.report.screens import PlainScreen, open_screen
from workers.runs.keeping import Keeper, removal_requests
from workers.runs.notes import SERVER_FOLDER
from workers.runs.recalling import remember
from workers.runs.settings import store

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.2
_STEPS_IN_A_LOOK = 5
_RATE_SECONDS = 30


class LocalFleet:
    def __init__(
        self,
        plan: FleetPlan,
        transport: Transport,
        supervisor: Supervisor,
        screen: PlainScreen,
        monitor: Monitor,
    ) -> None:
        self._plan, self._data_dir = plan, plan.options.data_dir
        self._monitor, self._family = monitor, Family()
        self._supervisor, self._transport = supervisor, transport
        self._screen = screen
        self._environment = plan.environment(transport.url)
        self._observer = Observer(transport, _RATE_SECONDS, self._data_dir)
        self._keeper = Keeper(transport, self._data_dir, not plan.options.redis)
        self._served: set[str] = set()
        self._trained: set[str] = set()
        self._settling: dict[str, Child] = {}  # the trainers that the players wait for
        self._failures: dict[str, str] = {}
        self._followers: dict[str, list[tuple[str, Child]]] = {}  # with their roles
        self._starting = {model: StartingRoles(transport, model) for model in self._models}
        self._reports: dict[str, Report] = {}
        self._steps = 0

    def run(self) -> list[Report]:
        """Returns the last reports from before the stop."""
        monitor, stop = self._monitor, self._monitor.stop
        monitor.hang, monitor.awaited = self._family.hang, self._awaited
        monitor.exports.append(self._family.export)
        UntilStopped(stop).retry(self._restore)
        if stop.is_set():
            return []
        try:
            self._start_services()
            while not stop.wait(_STEP_SECONDS):
                self.step()
            self._screen.show(list(self._reports.values()), last=True)
        finally:
            log.info("stopping")
            self._stop_roles()
            self._keeper.save(self._models)
        return list(self._reports.values())

    def step(self) -> None:
        self._supervisor.step()
        self._steps += 1
        for model, request in removal_requests(self._data_dir).items():
            self._remove(model)
            request.unlink(missing_ok=True)
        is_steady = self._served and not self._settling
        if not self._models or (is_steady and self._steps % _STEPS_IN_A_LOOK):
            return
        for spec in self._plan.specs:
            self._look_after(spec)
        if not self._served and len(self._failures) == len(self._plan.specs):
            raise CannotStart(f"worker cannot start: {'; '.join(self._failures.values())}")
        self._screen.show(list(self._reports.values()))

    @property
    def _models(self) -> list[str]:
        return [spec.name for spec in self._plan.specs]

    def _awaited(self) -> str | None:
        has_all_roles = len(self._served) == len(self._plan.specs) and not self._settling
        return self._family.awaited() or (None if has_all_roles else "starting")

    def _look_after(self, spec: ModelSpec) -> None:
        """The roles outlive trouble with Redis or the disk, and so must `up`."""
        report = None
        try:
            report = self._observer.look(spec.name)
            if self._tell_starting(spec.name, report.snapshot.processes):
                report = self._observer.look(spec.name)
            with using_disk(self._data_dir / spec.name):
                self._tend(spec, report)
        except FleetError as error:
            if report is None:
                report = Report.unseen(spec.name, error)
            elif not (isinstance(error, DiskTrouble) and _is_held_up(report)):
                report = replace(report, problems=[str(error), *report.problems])
        self._reports[spec.name] = report

    def _tell_starting(self, model: str, members: Collection[Member]) -> bool:
        """Whether that is news to `members`."""
        options = self._plan.options
        children = [
            *(("worker", child) for child in self._workers),
            *self._followers.get(model, ()),
        ]
        roles = self._starting[model].unheard(children, members)
        if model not in self._failures:
            if model not in self._served and not options.no_trainer:
                roles.add("trainer")
            if options.selfplay and (model not in self._served or model in self._settling):
                roles |= {"selfplay"} if options.no_arena else {"selfplay", "arena"}
        self._starting[model].tell(roles)
        return not roles <= starting(members)

    def _tend(self, spec: ModelSpec, report: Report) -> None:
        model, ours = spec.name, _stats_of(self._workers[0], report, WorkerStats)
        if ours and model not in self._served:
            if ours.state == "serving":
                self._start_followers(spec)
                self._invite(spec)
                self._screen.announce(f"serving {model}, version {ours.version}")
            elif ours.state == "failed":
                self._failures[model] = str(ours.error)
        if trainer := self._settling.get(model):
            own = _stats_of(trainer, report, TrainerStats)
            if own and own.settled:
                self._start_players(spec)
        # Our trainer keeps the folder, but a user's own may well have another.
        if report.snapshot.trainer is None or model not in self._trained:
            self._keeper.mirror(model)
        for process in report.snapshot.processes:
            if process.status.hung:
                self._supervisor.replace(process.pid)

    def _start_followers(self, spec: ModelSpec) -> None:
        """Only a model that has loaded shows whether it can be trained, and what it plays."""
        folder, registry = self._keeper.run(spec.name)
        self._keeper.mirror(spec.name)
        trainer = self._plan.trainer(spec, store(registry, self._plan.playing))
        remember(spec, folder, has_trainer=trainer is not None)
        if trainer:  # it has the say on the game and the algorithm
            self._settling[spec.name] = self._follow(spec, trainer)
            self._trained.add(spec.name)
        else:
            self._start_players(spec)
        self._served.add(spec.name)

    def _invite(self, spec: ModelSpec) -> None:
        if access := self._plan.access:
            folder, registry = self._keeper.run(spec.name)
            for line in how_to_join(access, spec, folder, registry.catalog()):
                self._screen.announce(line)

    def _start_players(self, spec: ModelSpec) -> None:
        _, registry = self._keeper.run(spec.name)
        for program in self._plan.players(spec, registry.catalog()):
            self._follow(spec, program)
        self._settling.pop(spec.name, None)

    def _follow(self, spec: ModelSpec, program: Program) -> Child:
        child = self._start(program)
        role = next(word for word in program.command if word in BY_ROLE)
        self._followers.setdefault(spec.name, []).append((role, child))
        return child

    def _stop_roles(self) -> None:
        for roles in self._starting.values():
            roles.tell(())
        self._supervisor.stop(down_to=SERVICES)
        directory = Directory(self._transport, timeout=1.0)
        with suppress(FleetError):
            for model in set(self._models) - self._served:
                if not (directory.find(model) or directory.members(model)):
                    directory.delist(model)

    def _start_services(self) -> None:
        self._workers = [self._start(program) for program in self._plan.workers()]
        for model in self._models:
            self._tell_starting(model, ())
            with suppress(FleetError):  # so that `status` finds it before the worker has
                Directory(self._transport).enlist(model)
        if self._plan.gateway_port:
            catalogs = (self._keeper.run(model)[0].catalog() for model in self._models)
            self._start(self._plan.gateway(catalogs))

    def _remove(self, model: str) -> None:
        """One worker serves all the models, so the others' roles start again."""
        if is_ours := model in self._models:
            log.info("stopping the roles, to remove %s", model)
            self._stop_roles()
        try:
            self._keeper.remove(model)
            self._plan.specs = [spec for spec in self._plan.specs if spec.name != model]
        except (FleetError, OSError) as error:
            log.warning("%s is not removed: %s", model, error)
        if not is_ours:
            return
        for state in (
            self._served,
            self._trained,
            self._settling,
            self._failures,
            self._followers,
            self._reports,
            self._family.ports,
        ):
            state.clear()
        if self._models:
            self._start_services()
        else:
            self._monitor.stop.set()

    def _start(self, program: Program) -> Child:
        environment = {**self._environment, **program.environment}
        if self._plan.options.metrics_port is not None:
            self._family.ports[program.name] = port = self._unpromised_port()
            environment["PLYFLEET_METRICS_PORT"] = str(port)
        program = replace(program, environment=environment)
        return self._supervisor.start(program, partial(self._screen.relay, program.name))

    def _unpromised_port(self) -> int:
        """A role's port stays free until the role has started, so the system may offer it again."""
        promised = {self._plan.gateway_port, self._plan.grpc_port, *self._family.ports.values()}
        while (port := choose_port(0)) in promised:
            pass
        return port

    def _restore(self) -> None:
        self._supervisor.step()
        for request in removal_requests(self._data_dir).values():  # of a `remove` that was killed
            request.unlink(missing_ok=True)
        self._keeper.restore(self._models, self._plan.options.fresh)


def _is_held_up(report: Report) -> bool:
    return any(process.status.trouble for process in report.snapshot.processes)


def _stats_of(child: Child, report: Report, kind: type[Stats]) -> Stats | None:
    own = (process for process in report.snapshot.processes if process.pid == child.process.pid)
    return next(iter(stats_of(own, kind).values()), None)


def run(options: UpOptions, monitor: Monitor) -> None:
    """Run until told to stop, on the Redis that is named, or else on a private one."""
    if options.minutes is not None:
        alarm = threading.Timer(60 * options.minutes, monitor.stop.set)
        alarm.daemon = True
        alarm.start()
    plan, data_dir, url = FleetPlan(options), options.data_dir, options.redis
    with ExitStack() as stack:
        lock = stack.enter_context(lock_folder(data_dir))
        plan.recall()
        screen = stack.enter_context(open_screen(options.interval, options.log_format == "json"))
        supervisor = stack.enter_context(Supervisor(holding=[lock]))
        if not url:
            memory = options.redis_memory_mb and options.redis_memory_mb << 20
            with using_disk(data_dir):
                server = PrivateServer(data_dir / SERVER_FOLDER, options.port, memory, plan.access)
            server.start(supervisor, monitor.stop)
            url = server.url
        transport = stack.enter_context(Transport(url, options.namespace))
        transport.check_login()
        with using_disk(data_dir):
            record_address(data_dir, url, options.namespace)
        stack.callback(forget_address, data_dir)
        screen.announce(f"Redis: {transport.where}")
        if plan.gateway_port:
            screen.announce(f"dashboard and gateway: http://127.0.0.1:{plan.gateway_port}")
        if plan.grpc_port:
            screen.announce(f"gRPC: 127.0.0.1:{plan.grpc_port}")
        reports = LocalFleet(plan, transport, supervisor, screen, monitor).run()
    for line in parting_words(options, transport.where, reports):
        screen.announce(line)
