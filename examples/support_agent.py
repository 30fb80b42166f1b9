"""A support agent whose provider and trace exporter get no personal data. Needs OPENAI_API_KEY and foldline[pii,otel].

The first run downloads the name model. The spans go to standard output.
"""

from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter
from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import foldline
from foldline.tracing import MaskingSpanProcessor

MESSAGE = "Hi, this is Dana Reyes. My parcel went to my neighbour Tobias Lindqvist at 14 Alder Road. Please resend it."
CUSTOMER = {
    "name": "Dana Reyes",
    "email": "dana.reyes@northwind-freight.com",
    "address": "12 Alder Road, Portland, OR 97205",
    "date_of_birth": "1984-03-07",
    "customer_id": "C-88412",
}


class Resolution(BaseModel):
    reply: str
    ship_to: str


def get_customer() -> dict[str, str]:
    """Return the record of the customer who is signed in."""
    return CUSTOMER


line = foldline.Foldline({"redaction": {"entities": ["person", "address"]}})
tracer_provider = TracerProvider()
tracer_provider.add_span_processor(MaskingSpanProcessor(ConsoleSpanExporter(), line))
trace.set_tracer_provider(tracer_provider)
Agent.instrument_all()

model = OpenAIChatModel("gpt-5.4-mini", provider=OpenAIProvider(http_client=line.async_http_client()))
agent = Agent(model, output_type=Resolution, tools=[get_customer])
invoice = BinaryContent(Path(__file__).with_name("invoice.pdf").read_bytes(), media_type="application/pdf")

# No detector would recognise the customer's id, so the application names it.
with foldline.mask_values(person=CUSTOMER["name"], customer_id=CUSTOMER["customer_id"]):
    resolution = agent.run_sync([MESSAGE, invoice]).output

tracer_provider.shutdown()
print("Resolution:", resolution.model_dump_json())
