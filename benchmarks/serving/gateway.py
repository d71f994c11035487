"""One fleet through the library, and through its gateway over HTTP and over gRPC."""

from dataclasses import replace
from statistics import median

from benchmarks.serving.compare import BLOCKING, LOADS
from benchmarks.serving.grpc_line import GrpcLine
from benchmarks.serving.lines import HOST, HttpLine, InferenceProtocolBody
from benchmarks.serving.networks import Network
from benchmarks.serving.runs import fresh_seeds, in_turn, medians, ratios, time_run
from benchmarks.serving.servers import Server, start_fleet
from workers.bench.client_pool import ClientPool
from workers.process.server import choose_port

WAYS = {"library": "The library", "http": "HTTP", "grpc": "gRPC"}


def gateway(pool: ClientPool, options) -> list[dict]:
    cases = []
    for network in map(Network, options.models):
        with start_fleet(network.source, options.worker_option) as (server, fleet):
            http, grpc = choose_port(0), choose_port(0)
            fleet.start("gateway", "--host", HOST, f"--port={http}", f"--grpc-port={grpc}")
            lines = {
                "library": server.line,
                "http": HttpLine(http, f"/v2/models/{network.name}/infer", InferenceProtocolBody),
                "grpc": GrpcLine(grpc, network.name),
            }
            servers = {way: replace(server, name=way, line=line) for way, line in lines.items()}
            servers["http"].wait_until_ready(network)
            loads = [name for name in options.loads if name in BLOCKING]
            cases += [_case(pool, servers, network, name, options) for name in loads]
    return cases


def _case(
    pool: ClientPool, servers: dict[str, Server], network: Network, name: str, options
) -> dict:
    shape, rounds = LOADS[name], {way: [] for way in servers}
    load = network.load(shape.clients, shape.rows, options.seconds)
    for number in range(options.repeats):
        seeds, replies = fresh_seeds(shape.clients), []
        for way in in_turn(list(servers), number):
            figures, runs = time_run(pool, servers[way], load, seeds)
            rounds[way].append(figures)
            replies += runs
        network.verifier.verify(load, replies)
    ways = {
        way: medians(own)
        | {"share": median(ratios(own, rounds["library"], "rows_per_second")), "rounds": own}
        for way, own in rounds.items()
    }
    return {"model": network.name, "load": name, "ways": ways}
