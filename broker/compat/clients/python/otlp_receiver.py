"""Receives OTLP traces on a loopback port, and prints each span as a line of JSON."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


def show(request):
    for resource in request.resource_spans:
        for span in (span for scope in resource.scope_spans for span in scope.spans):
            line = {
                "name": span.name,
                "trace": span.trace_id.hex(),
                "id": span.span_id.hex(),
                "parent": span.parent_span_id.hex(),
                "links": [link.trace_id.hex() for link in span.links],
                "attributes": {it.key: it.value.string_value for it in span.attributes},
            }
            print(json.dumps(line), flush=True)


class OverGrpc(trace_service_pb2_grpc.TraceServiceServicer):
    def Export(self, request, context):
        show(request)
        return trace_service_pb2.ExportTraceServiceResponse()


class OverHttp(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        show(trace_service_pb2.ExportTraceServiceRequest.FromString(body))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()


protocol, port = sys.argv[1:]
if protocol == "grpc":
    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(OverGrpc(), server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    serve = server.wait_for_termination
else:
    serve = ThreadingHTTPServer(("127.0.0.1", int(port)), OverHttp).serve_forever
print("listening", flush=True)
serve()
