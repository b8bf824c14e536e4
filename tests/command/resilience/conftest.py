"""The command under faults of its surroundings. Each test has servers of its own to break."""

from contextlib import ExitStack, closing

import pytest

pytest.register_assert_rewrite("command.resilience.pipelines")

from command.resilience.pipelines import SINKS, Pipeline  # noqa: E402
from command.resilience.proxy import Proxy  # noqa: E402
from scripts.scratch import Server  # noqa: E402
from support import Connection  # noqa: E402


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def make_server(stack):
    def make(settings=(), **arguments):
        settings = {"autovacuum": "off", **dict(settings)}
        return stack.enter_context(Server(settings=settings, **arguments))

    return make


@pytest.fixture
def source(make_server):
    """A server with the extension, and a table `t`."""
    server = make_server()
    server.psql("CREATE EXTENSION walfeed; CREATE TABLE t (id int PRIMARY KEY, note text)")
    return server


@pytest.fixture
def target(make_server):
    return make_server()


@pytest.fixture
def connect(stack):
    return lambda server: stack.enter_context(closing(Connection(server.dsn())))


@pytest.fixture
def make_proxy(stack):
    return lambda server: stack.enter_context(closing(Proxy(server)))


@pytest.fixture
def make_pipeline(request, stack, walfeed_command, tmp_path):
    """Makes a command that reads from a connection string, through a slot named for its sink."""

    def make(sink, dsn, kafka=None):
        kafka = kafka or (request.getfixturevalue("kafka") if sink == "kafka" else None)
        target = request.getfixturevalue("target") if sink == "apply" else None
        pipeline = Pipeline(walfeed_command, sink, dsn, tmp_path / sink, kafka, target)
        stack.callback(pipeline.kill)
        return pipeline

    return make


@pytest.fixture
def make_pipelines(make_pipeline):
    """Makes one pipeline for each sink, so that a single fault tests them all."""
    return lambda dsn: [make_pipeline(sink, dsn) for sink in SINKS]


@pytest.fixture
def make_incremental(make_pipeline):
    """Makes one pipeline for each sink, which loads incrementally."""

    def make(dsn):
        pipelines = [make_pipeline(sink, dsn) for sink in SINKS]
        for pipeline in pipelines:
            pipeline.flags = ["--snapshot=incremental", "-oddl=on"]
        pipelines[0].flags += ["--state", pipelines[0].path.with_suffix(".state")]
        return pipelines

    return make
