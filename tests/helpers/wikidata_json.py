"""Builders of Wikidata JSON, and a mock of its API."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


def build_snak(value):
    """Return a snak for `value`. A Q-id becomes an item value, and None an unknown value."""
    if value is None:
        return {"snaktype": "somevalue"}
    if isinstance(value, str) and value.startswith("Q"):
        value = {"entity-type": "item", "numeric-id": int(value[1:]), "id": value}
    return {"snaktype": "value", "datavalue": {"value": value}}


def build_statement(value, rank="normal", **qualifiers):
    """Return a statement of `value`. `qualifiers` maps property ids to lists of values."""
    snaks = {property: list(map(build_snak, values)) for property, values in qualifiers.items()}
    return {"mainsnak": build_snak(value), "rank": rank, "qualifiers": snaks or []}


def build_time(date, precision):
    """Return a time value for a signed ISO `date`."""
    return {"time": f"{date}T00:00:00Z", "precision": precision}


def build_item(id, labels, **claims):
    """Return an entity. `labels` is an English label or a dict. A claim is a value or a statement list."""
    labels = {"en": labels} if isinstance(labels, str) else labels
    statements_by_property = {
        key: claim if isinstance(claim, list) else [build_statement(claim)] for key, claim in claims.items()
    }
    return {
        "id": id,
        "lastrevid": 1,
        "labels": {code: {"language": code, "value": value} for code, value in labels.items()} or [],
        "claims": {
            key: [statement | {"id": f"{id}${key}"} for statement in statements]
            for key, statements in statements_by_property.items()
        }
        or [],
    }


def build_dump(entities):
    """Return `entities` in the dump format: a JSON array with one entity per line."""
    return (
        "[\n" + ",\n".join(json.dumps(entity, ensure_ascii=False) for entity in entities) + "\n]\n"
    ).encode()


def build_students(count):
    """Return `count` items, each a student of the next, so that every label appears after its use."""
    return [
        build_item(f"Q{number}", f"Poet {number}", P1066=f"Q{number + 1}")
        for number in range(10**6, 10**6 + count)
    ]


class MockApiServer(ThreadingHTTPServer):
    """A local server that implements `wbgetentities`, and records the queries in `requests`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/api"
        self.entities, self.redirects, self.unassigned_ids = {}, {}, set()
        self.max_entities_per_response = 50
        self.queued_responses = []
        """The (status, headers, body) responses to send before the normal ones."""
        self.requests = []

    def add_entities(self, *entities):
        self.entities |= {entity["id"]: entity for entity in entities}

    def build_response(self, query):
        """Return the response body for the `query` parameters."""
        ids = query["ids"].split("|")
        if len(ids) > 50:
            return {"error": {"code": "toomanyvalues", "info": "Too many values."}}
        if unknown := [id for id in ids if id in self.unassigned_ids]:
            return {"error": {"code": "no-such-entity", "id": unknown[0]}}
        return {"entities": {id: self._get_entity(id, query) for id in ids[: self.max_entities_per_response]}}

    def _get_entity(self, id, query):
        entity = self.entities.get(self.redirects.get(id, id), {"id": id, "missing": ""})
        if id in self.redirects:
            entity = entity | {"redirects": {"from": id, "to": entity["id"]}}
        return {key: value for key, value in entity.items() if key != "claims" or key in query["props"]}


class _Handler(BaseHTTPRequestHandler):
    server: MockApiServer

    def do_GET(self):
        api, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if url.path != "/api":
            status, headers, body = 301, {"Location": f"/api?{url.query}"}, ""
        else:
            api.requests.append(query | {"agent": self.headers["User-Agent"]})
            status, headers, body = (
                api.queued_responses.pop(0) if api.queued_responses else (200, {}, api.build_response(query))
            )
        if status is None:  # The connection drops.
            return
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serve_api(monkeypatch, cache_directory):
    """Yield a running `MockApiServer`, with the client configured to use it and `cache_directory`."""
    with MockApiServer() as api:
        threading.Thread(target=api.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("XF2T_WIKIDATA_API", api.url)
        monkeypatch.setenv("XDG_CACHE_HOME", str(cache_directory))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        try:
            yield api
        finally:
            api.shutdown()
