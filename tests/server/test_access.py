"""API keys, scopes and TLS."""

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc

from nearvote.frontends.grpc_server import Access
from nearvote.service.auth import Keys
from nearvote_client import (
    Client,
    InvalidInputError,
    PermissionDeniedError,
    Stored,
    UnauthenticatedError,
    UnavailableError,
)
from nearvote_client.transport.connection import SERVICE, Connection, method_path
from tests.commands import run_command
from tests.conftest import serving

KEYS = {scope: f"{scope}-0123456789abcdef" for scope in ("predict", "read", "write", "all")}
ROWS = [[float(i)] for i in range(30)]
AMOUNTS = [i + 0.5 for i in range(30)]
NEEDS = {
    "predict": (lambda m: m.predict(ROWS), {"predict"}),
    "stream": (lambda m: list(m.predict_stream([ROWS])), {"predict"}),
    "interval": (lambda m: m.predict_interval(ROWS), {"predict"}),
    "filter": (lambda m: m.predict(ROWS, where={"shop": 1}), {"predict"}),
    "own k": (lambda m: m.predict(ROWS, k=1), {"predict", "read"}),
    "own weights": (lambda m: m.predict(ROWS, weights="distance"), {"predict", "read"}),
    "radius": (lambda m: m.predict(ROWS, radius=0), {"predict", "read"}),
    "explain": (lambda m: m.explain(ROWS), {"predict", "read"}),
    "quantiles": (lambda m: m.predict_quantiles(ROWS, [0]), {"predict", "read"}),
    "novelty": (lambda m: m.novelty(ROWS), {"predict", "read"}),
    "stored": (lambda m: m.predict(Stored([0])), {"predict", "read"}),
    "neighbours": (lambda m: m.kneighbors(ROWS), {"read"}),
    "distances": (lambda m: m.distances(ROWS), {"read"}),
    "rows": (lambda m: m.rows(), {"read"}),
    "tune": (lambda m: m.tune(), {"read"}),
    "evaluate": (lambda m: m.evaluate(), {"read"}),
    "upsert": (lambda m: m.upsert(ROWS, AMOUNTS, attributes={"shop": [1] * 30}), {"write"}),
    "delete": (lambda m: m.delete([99]), {"write"}),
    "configure": (lambda m: m.configure(k=5), {"write"}),
    "fit": (lambda m: m._client.fit("other", ROWS, AMOUNTS, replace=True), {"write"}),
}


@pytest.fixture
def address(tmp_path):
    lines = [
        f"{key} {'Predict, read,write # everything' if scope == 'all' else scope}"
        for scope, key in KEYS.items()
    ]
    (tmp_path / "keys").write_text("\r\n".join(["# Who may do what", "", *lines]), "utf-8-sig")
    with serving(access=Access(tmp_path / "keys")) as anonymous:
        with Client(anonymous.server.address, api_key=KEYS["all"]) as owner:
            owner.fit("m", ROWS, AMOUNTS, attributes={"shop": [1] * 30})
        yield anonymous.server.address


@pytest.mark.parametrize("scope", KEYS)
def test_each_call_needs_its_scopes(address, scope):
    refused = set()
    with Client(address, api_key=KEYS[scope]) as client:
        for name, (call, _) in (NEEDS | {"drop": (lambda _: client.drop("m"), None)}).items():
            try:
                call(client.model("m"))
            except PermissionDeniedError:
                refused.add(name)
    wanting = {name for name, (_, needs) in NEEDS.items() if needs != {scope}} | {"drop"} - {
        "drop" * (scope == "write")
    }
    assert refused == (set() if scope == "all" else wanting)


@pytest.mark.parametrize("metadata", [None, [("authorization", "Bearer unknown-0123456789abcdef")]])
def test_only_health_is_open_without_a_key(address, metadata, caplog):
    with grpc.insecure_channel(address) as channel:
        for method in SERVICE.methods:
            with pytest.raises(grpc.RpcError) as caught:
                list(channel.unary_stream(method_path(method.name))(b"", metadata=metadata))
            assert caught.value.code() == UnauthenticatedError.code
        assert (
            health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
        )
    assert "refused" in caplog.text
    assert "0123456789" not in repr([vars(record) for record in caplog.records])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hunter2 read", "16 or more"),
        ("hunter2hunter2hunter2", "list some of"),
        ("# none", "no keys"),
    ],
)
def test_a_bad_key_file_is_refused_without_repeating_it(tmp_path, text, message):
    (tmp_path / "keys").write_text(text)
    with pytest.raises(InvalidInputError, match=message) as caught:
        Keys(tmp_path / "keys")
    assert "hunter2" not in str(caught.value).replace(str(tmp_path), "")


def test_a_key_goes_in_clear_text_only_to_loopback():
    """A `Connection` only holds terms, so nothing is sent."""
    with pytest.raises(InvalidInputError, match="clear text"):
        Connection("localhost.invalid:1", KEYS["all"])
    allowed = [
        Connection(place, KEYS["all"]) for place in ("localhost:1", "[::1]:1", "127.0.0.1:1")
    ]
    allowed += [
        Connection("host.invalid:1", KEYS["all"], **{way: True}) for way in ("tls", "insecure")
    ]
    assert all(each.metadata and KEYS["all"] not in repr(each) for each in allowed)


@pytest.mark.parametrize("is_mutual", [False, True])
def test_tls(tmp_path, is_mutual):
    for prefix, authority in (("", trustme.CA()), ("other-", trustme.CA())):
        authority.cert_pem.write_to_path(tmp_path / f"{prefix}ca")
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{prefix}cert")
        issued.private_key_pem.write_to_path(tmp_path / f"{prefix}key")
    access = Access(
        None, tmp_path / "cert", tmp_path / "key", tmp_path / "ca" if is_mutual else None
    )

    def is_admitted(**files):
        with Client(
            address, retry=False, **{name: tmp_path / file for name, file in files.items()}
        ) as client:
            try:
                return client.models() == []
            except UnavailableError:
                return False

    with serving(access=access) as plain:
        address = plain.server.address
        assert (is_admitted(), is_admitted(ca="other-ca"), is_admitted(ca="ca")) == (
            False,
            False,
            not is_mutual,
        )
        assert is_admitted(ca="ca", client_cert="other-cert", client_key="other-key") != is_mutual
        assert is_admitted(ca="ca", client_cert="cert", client_key="key")
        run_command(
            f"models --server {address} --ca {tmp_path}/ca"
            f" --client-cert {tmp_path}/cert --client-key {tmp_path}/key"
        )
