use quotaline_core::Amount;
use quotaline_policy::{Attribute, Descriptor, Protocol};

use super::*;

#[test]
fn shows_any_bytes_as_short_text() {
    assert_eq!(shown(b"a\0b\xff"), "a\u{fffd}b\u{fffd}");
    assert_eq!(shown("x".repeat(128)), "x".repeat(128));
    assert_eq!(shown("x".repeat(129)), "x".repeat(125) + "…");
    assert_eq!(shown("é".repeat(1000)), "é".repeat(62) + "…");
    assert_eq!(shown(cut("é".repeat(1000).as_bytes())), shown("é".repeat(1000)));
}

#[test]
fn a_kept_call_is_replayed_as_it_came() {
    let attributes = [Attribute::new("user", "ann"), Attribute::new("", ""), Attribute::new("path", "/a")];
    let descriptor = |entries: &[_]| Descriptor { entries: entries.into(), ..Descriptor::default() };
    let descriptors = [descriptor(&attributes[..2]), descriptor(&[]), descriptor(&attributes[2..])];
    let over_envoy =
        Call::Descriptors { descriptors: &descriptors, cost: Amount::ONE, protocol: Protocol::Envoy };
    for call in [Call::new(&attributes), over_envoy] {
        let mut replayed = String::new();
        KeptCall::of(&call).replay(|call| replayed = format!("{call:?}"));
        assert_eq!(replayed, format!("{call:?}"));
    }
}
