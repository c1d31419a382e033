"""A stand-in for flyteadmin, made from flyteidl's own stubs. Its arguments are a folder and two ports.

Each call is summed up in a line such as `EXECUTION n0#1 RUNNING`. The first rule in rules.json whose pattern matches
that line decides the answer. Otherwise events follow flyteadmin's order of phases, and nothing else is found.
Calls that succeed are added to the journal, from which a restart rebuilds the phases.
"""
import json
import re
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import grpc
from flyteidl.admin.event_pb2 import EventFailureReason
from flyteidl.service import admin_pb2, admin_pb2_grpc, signal_pb2, signal_pb2_grpc
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message_factory import GetMessageClass
from google.rpc.status_pb2 import Status
from grpc_status import rpc_status

ENDED = {"SUCCEEDED", "FAILED", "ABORTED", "TIMED_OUT", "SKIPPED", "RECOVERED"}
folder, port, login_port = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
journal, lock, used = folder / "journal", threading.Lock(), set()
# The last event of each execution, node and run of a task.
events = {}


def find(value, key):
    """The first value of this key, however deep."""
    if not isinstance(value, dict):
        return None
    return value.get(key) or next(filter(None, (find(inner, key) for inner in value.values())), None)


def subject(request):
    """The execution, and perhaps the node and the run, that a request is about."""
    named = find(request.get("event", {}).get("id"), "executionId") or find(request, "executionId") or request.get("id")
    words = [request.get("name") or named["name"], find(request.get("event", {}).get("id"), "nodeId") or find(request, "nodeId")]
    run = f"#{request['event'].get('retryAttempt', 0)}" if "taskId" in request.get("event", {}) else ""
    return " ".join(filter(None, words)) + run


def check_order(about, event):
    last, parent = events.get(about), event.get("parentNodeMetadata") or event.get("parentNodeExecutionId")
    if parent and f"{about.split()[0]} {parent['nodeId']}" not in events:
        return {"code": "NOT_FOUND"}
    if last and last["phase"] == event["phase"] and last.get("phaseVersion", 0) >= event.get("phaseVersion", 0):
        return {"code": "ALREADY_EXISTS"}
    if last and last["phase"] in ENDED:
        return {"code": "FAILED_PRECONDITION", "detail": {"alreadyInTerminalState": {"currentPhase": last["phase"]}}}
    return {}


def by_default(method, about, request):
    if "event" in request:
        return check_order(about, request["event"])
    if method == "ListTaskExecutions":
        runs = [event for key, event in events.items() if key.startswith(about + "#")]
        return {"reply": {"taskExecutions": [{"id": run, "closure": run} for run in runs]}}
    if method in ("GetNodeExecution", "GetExecution"):
        return {"reply": {"closure": {"phase": events[about]["phase"]}}} if about in events else {"code": "NOT_FOUND"}
    return {}


def remember(entry):
    if "event" in entry["request"]:
        events[entry["about"]] = entry["request"]["event"]
    elif entry["line"].endswith(("CreateExecution", "RecoverExecution")):
        events[entry["about"].split()[0]] = {"phase": "QUEUED"}


def decide(method, request):
    about = subject(request)
    line = f"{about} {request.get('event', {}).get('phase', method)}"
    rules = (rule for rule in json.loads((folder / "rules.json").read_text()) if rule["when"] not in used)
    rule = next((rule for rule in rules if re.fullmatch(rule["when"], line)), None) or by_default(method, about, request)
    if rule.get("once"):
        used.add(rule["when"])
    if "code" not in rule:
        entry = {"about": about, "line": line, "request": request}
        remember(entry)
        with journal.open("a") as file:
            file.write(json.dumps(entry) + "\n")
    return rule


class Servicer:
    def __init__(self, service):
        self.methods = service.methods_by_name

    def __getattr__(self, method):
        def answer(request, context):
            if ("flyte-authorization", "Bearer granted") not in context.invocation_metadata():
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "no token")
            with lock:
                rule = decide(method, MessageToDict(request))
            if "code" in rule:
                status = Status(code=grpc.StatusCode[rule["code"]].value[0], message=rule.get("message", "no"))
                if "detail" in rule:
                    status.details.add().Pack(ParseDict(rule["detail"], EventFailureReason()))
                context.abort_with_status(rpc_status.to_status(status))
            reply = GetMessageClass(self.methods[method].output_type)()
            return ParseDict(rule.get("reply", {}), reply, ignore_unknown_fields=True)

        return answer


class Login(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        token = b'{"access_token": "granted"}'
        # berth:secret
        self.send_response(200 if self.headers["authorization"] == "Basic YmVydGg6c2VjcmV0" else 401)
        self.send_header("content-length", len(token))
        self.end_headers()
        self.wfile.write(token)


for text in journal.read_text().splitlines():
    remember(json.loads(text))
certificate, key = folder / "tls.crt", folder / "tls.key"
server = grpc.server(ThreadPoolExecutor(8))
admin_pb2_grpc.add_AdminServiceServicer_to_server(Servicer(admin_pb2.DESCRIPTOR.services_by_name["AdminService"]), server)
signal_pb2_grpc.add_SignalServiceServicer_to_server(Servicer(signal_pb2.DESCRIPTOR.services_by_name["SignalService"]), server)
server.add_secure_port(f"127.0.0.1:{port}", grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())]))
server.start()
login, tls = HTTPServer(("127.0.0.1", login_port), Login), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(certificate, key)
login.socket = tls.wrap_socket(login.socket, server_side=True)
login.serve_forever()
