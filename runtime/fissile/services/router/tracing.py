"""The Observer that gives each call an OpenTelemetry span, and hands it on to the function as its parent.

This module is imported only when tracing is on. The exporter works in a thread of its own.
"""

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from fissile.http.heads import FieldFilter, field
from fissile.model.invoking import function_path
from fissile.protocol.request_ids import request_id_of
from fissile.services.router.balancing.call import Call
from fissile.settings.router import Tracing

_CONTEXT_HEADERS = (b"traceparent", b"tracestate")
_without_context = FieldFilter(_CONTEXT_HEADERS)


class Tracer:
    def __init__(self, settings: Tracing) -> None:
        endpoint = settings.endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        self._provider = TracerProvider(
            ParentBasedTraceIdRatio(settings.sample_ratio),
            Resource.create({SERVICE_NAME: settings.service_name}),
            shutdown_on_exit=False,
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=3)))
        self._tracer = self._provider.get_tracer("fissile.router")  # collectors see this as the spans' scope
        self._propagator = TraceContextTextMapPropagator()

    def __call__(self, call: Call) -> None:
        request, (namespace, function) = call.request, call.route_target.backend.key
        method, route = request.method.decode(), call.route_target.path or function_path(namespace, function)
        incoming = {name.decode(): (request.get(name) or b"").decode("latin-1") for name in _CONTEXT_HEADERS}
        span = self._tracer.start_span(f"{method} {route}", self._propagator.extract(incoming), SpanKind.SERVER)
        outgoing: dict[str, str] = {}
        self._propagator.inject(outgoing, set_span_in_context(span))
        lines = (field(name.encode(), value.encode()) for name, value in outgoing.items())
        call.fields = _without_context(call.fields) + b"".join(lines)
        if not span.is_recording():
            return

        def end() -> None:
            span.set_attributes(
                {
                    "http.request.method": method,
                    "http.route": route,
                    "http.response.status_code": call.status,
                    "function-name": function,
                    "function-namespace": namespace,
                    "fissile.request_id": request_id_of(call.id).decode(),
                    "fissile.log_id": call.id.decode(),
                }
            )
            if call.failure or call.status >= 500:
                span.set_status(StatusCode.ERROR, call.failure.message if call.failure else None)
            span.end()

        call.at_end(end)

    def close(self) -> None:
        """Blocks until the spans are sent."""
        self._provider.shutdown()
