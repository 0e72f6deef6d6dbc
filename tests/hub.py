"""A loopback server with the Hugging Face Hub's API for publishing and loading a dataset."""

import base64
import hashlib
import json
import re
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

import huggingface_hub
import pytest
import yaml

TOKEN = "a-test-token"


@dataclass
class Repo:
    private: bool = False
    commits: dict = field(default_factory=dict)
    refs: dict = field(default_factory=dict)

    def add_commit(self, files):
        sha = hashlib.sha1(repr((len(self.commits), files)).encode()).hexdigest()
        self.commits[sha], self.refs["main"] = files, sha
        return sha

    def get_files(self, revision="main"):
        return self.commits[self.refs.get(revision, revision)]


class Hub(ThreadingHTTPServer):
    """`failing_action` names an action, such as "tag", that answers 400."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repos, self.blobs, self.requests, self.failing_action = {}, {}, [], None
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.stop_server()

    def stop_server(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append((self.command, path))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path.startswith("/blobs/"):
            hub.blobs[hashlib.sha256(self.body).hexdigest()] = self.body
            return self._send_reply({})
        if path == "/api/validate-yaml":
            yaml.safe_load(json.loads(self.body)["content"].split("---\n")[1])
            return self._send_reply({})
        is_write = self.command == "POST" and "/paths-info/" not in path
        if is_write and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self._send_reply({"error": "Invalid credentials"}, 401)
        if path == "/api/repos/create":
            return self._create_repo(json.loads(self.body))

        route = r"(?:/api)?/datasets/([^/]+/[^/]+?)(?:\.git)?(?:/([^/]+)(?:/([^/]+)/?(.*))?)?"
        match = re.fullmatch(route, path)
        if not match or match[1] not in hub.repos:
            return self._send_reply({"error": "not found"}, 404, {"X-Error-Code": "RepoNotFound"})
        self.name, self.repo = match[1], hub.repos[match[1]]
        action, revision = match[2] or "revision", unquote(match[3] or "main")
        if action == hub.failing_action:
            return self._send_reply({"error": "out of order"}, 400)
        self.sha = self.repo.refs.get(revision, revision)
        if self.sha not in self.repo.commits and action != "info":
            return self._send_reply(
                {"error": "not found"}, 404, {"X-Error-Code": "RevisionNotFound"}
            )
        return getattr(self, f"_handle_{action.replace('-', '_')}")(unquote(match[4] or ""))

    do_POST = do_PUT = do_HEAD = do_DELETE = do_GET

    def _send_reply(self, content, status=200, headers=()):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        kind = "octet-stream" if isinstance(content, bytes) else "json"
        default_headers = {"Content-Length": len(body), "Content-Type": f"application/{kind}"}
        for name, value in (default_headers | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _create_repo(self, request):
        name = f"{request['organization']}/{request['name']}"
        exists = name in self.server.repos
        if not exists:
            private = request.get("private") or request.get("visibility") == "private"
            self.server.repos[name] = Repo(private)
            self.server.repos[name].add_commit({".gitattributes": b"*.parquet filter=lfs"})
        self._send_reply({"url": f"{self.server.url}/datasets/{name}"}, 409 if exists else 200)

    def _handle_revision(self, _):
        siblings = [{"rfilename": name} for name in self.repo.get_files(self.sha)]
        self._send_reply(
            {"id": self.name, "sha": self.sha, "private": self.repo.private, "siblings": siblings}
        )

    def _handle_refs(self, _):
        refs = [{"name": n, "ref": n, "targetCommit": sha} for n, sha in self.repo.refs.items()]
        self._send_reply({"branches": refs[:1], "tags": refs[1:], "converts": []})

    def _list_entries(self):
        files = self.repo.get_files(self.sha)
        directories = {str(parent) for name in files for parent in PurePosixPath(name).parents} - {
            "."
        }
        return [{"type": "directory", "path": name, "oid": "0"} for name in directories] + [
            {"type": "file", "path": name, "size": len(content), "oid": "0"}
            for name, content in files.items()
        ]

    def _handle_tree(self, directory):
        is_recursive = "recursive=true" in self.path.lower()
        pattern = re.escape(f"{directory}/" if directory else "") + (
            ".+" if is_recursive else "[^/]+"
        )
        self._send_reply(
            [entry for entry in self._list_entries() if re.fullmatch(pattern, entry["path"])]
        )

    def _handle_paths_info(self, _):
        paths = parse_qs(self.body.decode())["paths"]
        self._send_reply([entry for entry in self._list_entries() if entry["path"] in paths])

    def _handle_resolve(self, name):
        content, headers = self.repo.get_files(self.sha).get(name), {"X-Repo-Commit": self.sha}
        if content is None:
            return self._send_reply({}, 404, headers | {"X-Error-Code": "EntryNotFound"})
        return self._send_reply(content, 200, headers | {"ETag": hashlib.sha1(content).hexdigest()})

    def _handle_preupload(self, _):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(".parquet") else "regular" for path in paths}
        files = [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]
        self._send_reply({"files": files})

    def _handle_info(self, _):
        """Answer Git LFS's batch request."""
        upload = {"actions": {"upload": {"href": f"{self.server.url}/blobs/"}}}
        self._send_reply({"objects": [blob | upload for blob in json.loads(self.body)["objects"]]})

    def _handle_commit(self, _):
        files = dict(self.repo.get_files())
        for line in map(json.loads, self.body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "header" and value.get("parentCommit", self.sha) != self.sha:
                return self._send_reply({"error": "A commit has happened since"}, 412)
            if key == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif key == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
            elif key == "deletedFile":
                del files[value["path"]]
        sha = self.repo.add_commit(files)
        url = f"{self.server.url}/datasets/{self.name}/commit/{sha}"
        return self._send_reply({"commitOid": sha, "commitUrl": url})

    def _handle_tag(self, _):
        tag = json.loads(self.body)["tag"]
        exists = tag in self.repo.refs
        self.repo.refs.setdefault(tag, self.sha)
        self._send_reply({}, 409 if exists else 200)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A running `Hub` that huggingface_hub uses. Connecting to any other address fails the test."""
    with Hub() as server:
        resolve = socket.getaddrinfo

        def resolve_only_hub(host, port, *args, **kwargs):
            if (host, port) != server.server_address:
                pytest.fail(f"a request would have gone to {host}:{port}")
            return resolve(host, port, *args, **kwargs)

        monkeypatch.setattr(socket, "getaddrinfo", resolve_only_hub)
        # The library reads the environment once, at import, so its constants are patched too. Xet
        # must be off, because its native client bypasses Python's sockets.
        flags = {
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_OFFLINE": False,
        }
        variables = {"HF_ENDPOINT": server.url, "HF_TOKEN": TOKEN, "HF_HOME": tmp_path / "hf"}
        timeouts = {"HF_HUB_ETAG_TIMEOUT": 10, "HF_HUB_DOWNLOAD_TIMEOUT": 10}
        for name, value in (variables | flags | timeouts).items():
            monkeypatch.setenv(name, str(value))
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        urls = {"ENDPOINT": server.url, "HUGGINGFACE_CO_URL_TEMPLATE": template}
        for name, value in (urls | flags | timeouts).items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
        assert huggingface_hub.hf_hub_url("lab/stutter", "README.md").startswith(server.url)
        yield server
