version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  # Envoy chose these names, and its callers and their JSON depend on them.
  ignore_only:
    ENUM_VALUE_PREFIX: [proto/envoy, proto/ratelimit]
    ENUM_ZERO_VALUE_SUFFIX: [proto/envoy, proto/ratelimit]
    RPC_REQUEST_STANDARD_NAME: [proto/envoy]
    RPC_RESPONSE_STANDARD_NAME: [proto/envoy]
breaking:
  use:
    - WIRE_JSON
