"""What gateways, public traces and dashboards call their columns, the likeliest meaning first."""

from tokenplan.scenarios.tables.cells import TIME_STEMS, UNIT_OF_SUFFIX

_ZONED = [f"{stem} {zone}" for stem in ("timestamp", "time", "datetime", "date") for zone in ("utc", "gmt", "local")]

DATE = ("date", "day", "Datum", "fecha", "weekday")

# fmt: off
TIME = (
    "start_s", "start_time", "started_at", "request_start_time", "request_created_at", "arrived_at", "arrival_time",
    "timestamp", "datetime", "created_at", "created", "createTime", "ts", "start", "start_time_unix_nano", "event_time",
    "TimeGenerated", "TimeGenerated UTC", "TimeBucket", "Zeitstempel", "epoch", "unix_time",
    "time_iso8601", *_ZONED,
    # These may also name how long a request took.
    "time", *(f"{stem}_{suffix}" for stem in TIME_STEMS for suffix in UNIT_OF_SUFFIX), "request_time",
    "Uhrzeit", "Zeit", "heure", "hora", "hour", "hour_of_day", "minute", *DATE[:-1], "t",
    "Label",  # CloudWatch's download
)
INPUT = (
    "input_tokens", "prompt_tokens", "ContextTokens", "Request tokens", "input_length", "input_len", "prompt_len",
    "prompt_length", "num_prefill_tokens", "inputTokenCount", "promptTokenCount", "prompt_eval_count", "tokens_in",
    "tokens_prompt", "num_input_tokens", "num_prompt_tokens", "req_units", "usage_input", "isl",
    "message.usage.input_tokens",  # Claude Code's, which has the sums of its tools' calls beside it
)
OUTPUT = (
    "output_tokens", "completion_tokens", "GeneratedTokens", "Response tokens", "output_length", "output_len",
    "completion_len", "completion_length", "num_decode_tokens", "outputTokenCount", "candidatesTokenCount",
    "eval_count", "tokens_out", "tokens_completion", "num_output_tokens", "num_completion_tokens", "res_units",
    "usage_output", "osl", "message.usage.output_tokens",
)
COUNT = (
    "requests", "request_count", "num_requests", "n_requests", "num_model_requests", "api_requests", "total_requests",
    "number_of_requests", "Invocations", "Anfragen", "requêtes", "solicitudes",
)
REQUEST_ID = (
    "message.id", "response_id", "gen_ai.response.id", "completion_id", "request_id", "x_request_id", "req_id",
    "message_id", "id",
)
HASH_IDS = ("hash_ids", "block_hash_ids")
SESSION = ("session", "session_id", "conversation_id")
RATE = (
    "requests_per_s", "requests_per_second", "requests_per_sec", "rps", "qps", "requests_per_minute",
    "requests_per_min", "requests_per_hour",
)
# fmt: on
