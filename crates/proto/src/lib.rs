//! gRPC types of the Quotaline rate limiter.
//!
//! [`v1`] is Quotaline's own protocol and [`rls`] is Envoy's, each with a tonic client and server.
//! [`wire`] holds the same messages in the form that the server uses.

#[allow(clippy::all, reason = "generated")]
mod packages {
    include!(concat!(env!("OUT_DIR"), "/packages.rs"));
}

pub use packages::envoy;
pub use packages::envoy::service::ratelimit::v3 as rls;
pub use packages::quotaline::v1;

/// The same messages on the wire, with `Bytes` for every string and a list of entries for every map.
///
/// Decoding them copies and hashes nothing, and accepts text that is not UTF-8, which Envoy does send.
pub mod wire {
    #[allow(clippy::all, reason = "generated")]
    mod packages {
        include!(concat!(env!("OUT_DIR"), "/wire/packages.rs"));
    }

    pub use packages::envoy;
    pub use packages::envoy::service::ratelimit::v3 as rls;
    pub use packages::quotaline::v1;
}

/// How envoyproxy/ratelimit's rules travel over xDS.
#[allow(clippy::all, reason = "generated")]
pub mod xds {
    include!(concat!(env!("OUT_DIR"), "/xds/envoy.service.discovery.v3.rs"));
    include!(concat!(env!("OUT_DIR"), "/xds/ratelimit.config.ratelimit.v3.rs"));
}

/// The encoded `FileDescriptorSet` of the protocols as they are written, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::{v1, wire};

    #[test]
    fn both_views_have_one_encoding() {
        let request = v1::CheckLimitRequest {
            domain: "api".into(),
            attributes: [("user".into(), "ann".into())].into(),
            cost: Some(0),
            costs: [("tokens".into(), 7)].into(),
            ..Default::default()
        };
        let view = wire::v1::CheckLimitRequest::decode(&*request.encode_to_vec()).unwrap();
        assert_eq!((&*view.attributes[0].key, &*view.attributes[0].value), (&b"user"[..], &b"ann"[..]));
        assert_eq!(v1::CheckLimitRequest::decode(&*view.encode_to_vec()).unwrap(), request);
    }
}
