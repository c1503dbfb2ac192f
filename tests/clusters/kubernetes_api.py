"""A stand-in for the part of Kubernetes' API that Ray's autoscaler uses."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.clusters.network import SUBNET


class Api:
    """Serves one RayCluster, which patches change, and the pods that are added to it."""

    def __init__(self, folder, name, spec):
        self.cluster = {"metadata": {"name": name, "namespace": "default"}, "spec": spec}
        self.pods = {}
        key, certificate, ip = str(folder / "api.key"), str(folder / "api.crt"), f"{SUBNET}.1"
        request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api -addext subjectAltName=IP:{ip}"
        subprocess.run(
            [*request.split(), "-keyout", key, "-out", certificate], capture_output=True, check=True
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        server = ThreadingHTTPServer((ip, 0), Handler)
        server.socket, server.api = context.wrap_socket(server.socket, server_side=True), self
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.environment = {
            "KUBERNETES_SERVICE_HOST": ip,
            "KUBERNETES_SERVICE_PORT_HTTPS": str(server.server_port),
            "RAY_KUBERAY_CA_CERT_PATH": certificate,
            "RAY_KUBERAY_CLIENT_CERT_PATH": certificate,  # in place of a service account
            "RAY_KUBERAY_CLIENT_KEY_PATH": key,
        }

    def add_pod(self, name, kind, group):
        labels = {"ray.io/node-type": kind, "ray.io/group": group}
        self.pods[name] = {
            "metadata": {"name": name, "labels": labels, "resourceVersion": "1"},
            "status": {"containerStatuses": [{"state": {"running": {}}}]},
        }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        api = self.server.api
        if "/rayclusters/" in self.path:
            answer = api.cluster
        elif "/pods/" in self.path:
            answer = api.pods[self.path.rpartition("/")[2]]
        else:
            answer = {"metadata": {"resourceVersion": "1"}, "items": list(api.pods.values())}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def do_PATCH(self):
        for change in json.loads(self.rfile.read(int(self.headers["Content-Length"]))):
            *parents, last = change["path"].split("/")[1:]
            place = self.server.api.cluster
            for part in parents:
                place = place[int(part) if part.isdigit() else part]
            place[last] = change["value"]
        self.do_GET()

    def log_message(self, *_):
        pass
