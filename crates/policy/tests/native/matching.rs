//! Patterns, paths and captures.

use quotaline_policy::{Attribute, Call};

use crate::support::{Api, toml};

fn matching(attribute: &str, pattern: &str) -> Api {
    Api::new(&[("p", &format!("match = {{ {attribute} = {pattern} }}; limits = ['1/s']"))])
}

fn matches(api: &Api, key: &str, value: &[u8]) -> bool {
    !api.domain().plan(&Call::new(&[Attribute::new(key, value)])).unwrap().charges.is_empty()
}

#[test]
fn each_kind_of_pattern() {
    type Values = &'static [&'static [u8]];
    let cases: &[(&str, Values, Values)] = &[
        ("'pro'", &[b"pro"], &[b"Pro", b"pro ", b""]),
        ("['a', 'b']", &[b"a", b"b"], &[b"ab"]),
        ("'{a}'", &[b"{a}"], &[b"x"]),
        ("{ exact = 'a*' }", &[b"a*"], &[b"ab"]),
        ("'a*c'", &[b"ac", b"a\n\xffc", b"acc"], &[b"a/c", b"acd"]),
        ("'a**c'", &[b"ac", b"a/\n/c"], &[b"a/d"]),
        ("{ prefix = 'a*b' }", &[b"a*b", b"a*b/\xff"], &[b"axb"]),
        ("{ regex = '^a.+z$' }", &[b"a\nz", b"a\xffz"], &[b"az", b"abz\n", b"x\nabz"]),
        ("{ regex = '(?i)bot' }", &[b"a BOT b"], &[b"bo t"]),
        ("{ regex = '^é[^/]$' }", &[b"\xc3\xa9\xff"], &[b"e1"]),
        ("{ present = true }", &[b"x", b"/"], &[b""]),
        ("{ present = false }", &[b""], &[b"x"]),
        (
            "{ cidr = '10.1.2.3/8' }",
            &[b"10.0.0.1", b"::ffff:10.0.0.1", b"::FFFF:a00:1", b" 10.0.0.1:80", b"[::ffff:10.0.0.1]:80"],
            &[b"11.0.0.1", b"10.0.0.1, 8.8.8.8", b"10.0.0", b"\xff", b"", b"::a00:1"],
        ),
        ("{ cidr = '::ffff:10.0.0.0/104' }", &[b"10.9.9.9"], &[b"11.0.0.0"]),
        ("{ cidr = 'fe80::/10' }", &[b"fe80::1%eth0", b"[FE80::1]"], &[b"::1"]),
        ("{ cidr = '0.0.0.0/0' }", &[b"1.2.3.4", b"rubbish"], &[b"::1"]),
    ];
    for (pattern, good, bad) in cases {
        let api = matching("a", pattern);
        good.iter().for_each(|value| assert!(matches(&api, "a", value), "{pattern} on {value:?}"));
        bad.iter().for_each(|value| assert!(!matches(&api, "a", value), "{pattern} on {value:?}"));
        assert_eq!(matches(&api, "other", b"x"), pattern.contains("false"), "{pattern} on nothing");
    }
}

#[test]
fn what_is_no_address_is_never_exempt() {
    let api = Api::new(&[("in", "match = { ip = { cidr = '0.0.0.0/0' } }; action = 'exempt'")]);
    api.assert_outcomes(&[("ip=1.2.3.4", "Exempt by in"), ("ip=rubbish", "")]);
}

/// Matching by plain backtracking would take minutes here.
#[test]
fn wildcards_cope_with_long_values() {
    let value = [vec![b'a'; 400_000], b"/".to_vec()].concat();
    assert!(!matches(&matching("a", "'**a*a*a*b**c'"), "a", &value));
}

#[test]
fn spellings_of_a_path_share_its_counter() {
    let api = Api::new(&[("p", "match = { path = '/a/*' }; per = ['path']; limits = ['1/s']")]);
    let key = api.keys("path=/a/b")[0];
    for path in ["/a/b?x=/../c", "/a/b#x", "//a///b", "/./a/x/../b", "/../../a/b", "/%61/%2e%2E/a/%62"] {
        assert_eq!(api.keys(&format!("path={path}")), [key], "{path}");
    }
    for path in ["/a%2Fb", "/a\\b", "/a%5cb", "/a/b;v=1", "/a;v=1/b", "/x/..;/a/b", "/x/..%2fa/b"] {
        assert!(api.keys(&format!("path={path}")).contains(&key), "{path}");
    }
    api.assert_outcomes(&[("path=/A/b", ""), ("path=/a/b/", ""), ("path=/a/%252e%252e", "p"), ("path=", "")]);
}

#[test]
fn an_ambiguous_path_neither_dodges_a_rule_nor_reaches_an_exemption() {
    let api = Api::new(&[
        ("admin", "match = { path = '/admin' }; action = 'deny'"),
        ("health", "match = { path = '/health/**' }; action = 'exempt'"),
        ("items", "match = { path = '/items/{id}' }; limits = ['1/s']"),
    ]);
    api.assert_outcomes(&[
        ("path=/health/a%2Fb", "Exempt by health"),
        ("path=/items/a%2Fb", "items"),
        ("path=/items/..%2Fhealth%2F", "items"),
        ("path=/health/..%2Fitems%2F1", "items"),
        ("path=/health/..;/items/1", "items"),
        ("path=/health/%2e%2e/items/1", "items"),
        ("path=/health/..%2Fadmin", "Deny by admin"),
        ("path=/health/x path=/items/1", "items"),
    ]);
}

#[test]
fn a_domain_can_ignore_case_and_a_trailing_slash() {
    let policies = toml(&[
        ("exact", "match = { path = '/Login/' }; per = ['path']; limits = ['1/s']"),
        ("regex", "match = { path = { regex = '^/V[0-9]/$' } }; limits = ['1/s']"),
        ("tree", "match = { path = '/Files/**' }; limits = ['1/s']"),
    ]);
    let settings =
        "[domain.api]\nignore_case = true\nignore_trailing_slash = true\nactivation_gate = 5_000\n";
    let api = Api::from_text(&(policies + settings));
    api.assert_outcomes(&[
        ("path=/login", "exact"),
        ("path=/v1", "regex"),
        ("path=/FILES/", "tree"),
        ("path=/files", "tree"),
        ("path=/filesx", ""),
    ]);
    assert_eq!(api.keys("path=/LOGIN/"), api.keys("path=/login"));
    assert_eq!(api.domain().settings().activation_gate, Some(5000));
}

#[test]
fn captures_and_route_are_attributes() {
    let api = Api::new(&[
        ("org", "match = { path = '/orgs/{org}/**' }; per = ['org']; limits = ['1/s']"),
        ("org-acme", "overrides = 'org'; match = { org = 'acme' }; limits = ['9/s']"),
        ("route", "match = { path = ['/b/{id}', '/b/new', '/c/*'] }; per = ['route']; limits = ['1/s']"),
    ]);
    api.assert_outcomes(&[
        ("path=/orgs/acme/x", "org-acme"),
        ("path=/orgs/b/x org=acme", "org"),
        ("path=/b/", ""),
    ]);
    assert_eq!(api.keys("path=/orgs/a/x"), api.keys("path=/orgs/a/y org=forged"));
    assert_ne!(api.keys("path=/orgs/a/x"), api.keys("path=/orgs/b/x"));
    assert_eq!(api.keys("path=/b/1"), api.keys("path=/b/2 route=forged"));
    assert_ne!(api.keys("path=/b/1"), api.keys("path=/b/new"));
    assert_ne!(api.keys("path=/b/1"), api.keys("path=/c/1"));
}
