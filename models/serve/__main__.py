"""python -m models.serve MODEL [--weights PATH] [--port N]; SIGHUP reads the weights again."""

import argparse
import os
import queue
import signal

from models.serve.loopback import HOST, local_ray

import tensmith

REPLICAS = 2


def serve_until_stopped(path: str, weights: str | None, port: int) -> None:
    import ray
    from models.serve.replica import Replica
    from ray import serve

    signals: queue.SimpleQueue[int] = queue.SimpleQueue()
    for wanted in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        signal.signal(wanted, lambda number, _: signals.put(number))

    # Each replica would otherwise start a thread for every core.
    cores = min(int(ray.cluster_resources()["CPU"]), len(os.sched_getaffinity(0)))
    threads = max(cores // REPLICAS, 1)
    deployment = serve.deployment(
        num_replicas=REPLICAS,
        ray_actor_options={"num_cpus": min(threads, cores / REPLICAS)},
        logging_config={"enable_access_log": False},
    )(Replica)
    serve.start(http_options={"host": HOST, "port": port})
    handle = serve.run(deployment.bind(path, weights, threads))
    print(f"serving http://{HOST}:{port}/ with {threads} thread(s) in each replica", flush=True)

    while signals.get() == signal.SIGHUP:
        results = handle.broadcast("reload").results(return_exceptions=True)
        failures = [result for result in results if result is not None]
        report = f"{len(results) - len(failures)} of {len(results)} replicas have the new weights"
        print(report + (f": {failures[0]}" if failures else ""), flush=True)
    serve.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m models.serve", description=__doc__)
    parser.add_argument("model", type=os.path.abspath, help="a package or a library")
    parser.add_argument("--weights", type=os.path.abspath, help="a safetensors file or a folder")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    try:
        model = tensmith.load(arguments.model)
        if arguments.weights:
            model.load_weights(arguments.weights)
    except tensmith.Error as error:
        raise SystemExit(f"error: {error}") from error
    if model.state:
        raise SystemExit("error: the model has state, which replicas would not share")
    del model
    with local_ray():
        serve_until_stopped(arguments.model, arguments.weights, arguments.port)


main()
