//! Errors and warnings.

use quotaline_policy::{Problems, Source, load};

use crate::support::{toml, try_load};

#[test]
fn each_mistake_gets_one_error_that_names_its_cause() {
    for (lines, expected) in [
        ("limit = ['1/s']", "4: limit: unknown key `limit` (did you mean `limits`?)"),
        ("Limits = ['1/s']", "did you mean `limits`?"),
        ("per = ['a']", "1: limits: the policy has no `limits`"),
        ("limits = [100]", "4: limits: expected a limit"),
        ("limits = ['100']", "`100` is not a rate"),
        ("limits = ['100/60']", "the period has no unit"),
        ("limits = ['100/M']", "a minute or a month"),
        ("limits = ['1/fortnight']", "unknown unit `fortnight`"),
        ("limits = ['1/9ms']", "at least 10 ms"),
        ("limits = ['1/0s']", "at least 10 ms"),
        ("limits = ['1/1000year']", "less than 100 years"),
        ("limits = ['-1/s']", "`-1` is not a number"),
        ("limits = ['1,000/s']", "`1,000` is not a number"),
        ("limits = ['10.000/s']", "ambiguous"),
        ("limits = ['1000000000000001/s']", "N is 0 to 10^15"),
        ("limits = ['0.5/s']", "token-bucket"),
        ("limits = ['1/m', '2/60s']", "same algorithm and period"),
        ("limits = [{ rate = '1/s', burst = 5 }]", "burst: only a token bucket"),
        ("limits = [{ rate = '1/s', algorithm = 'token-bucket', burst = 0 }]", "a burst is 1 to"),
        ("limits = [{ rate = '1/s', algorithm = 'tokenbucket' }]", "did you mean `token-bucket`?"),
        ("limits = [{ rate = '1/h', time_zone = 'UTC' }]", "time_zone: only a fixed window"),
        ("limits = [{ rate = '1/d', time_zone = 'Berlin' }]", "unknown time zone `Berlin`"),
        ("limits = []; action = 'deny'", "counts nothing"),
        ("action = 'allow'", "use one of: exempt, deny"),
        ("limits = []; match = { a = 5 }", "5: a: expected a pattern"),
        ("limits = []; match = { a = { prefx = 'x' } }", "did you mean `prefix`?"),
        ("limits = []; match = { a = { regex = '(' } }", "invalid regex: unclosed group"),
        ("limits = []; match = { a = { regex = '(a{999}){999}' } }", "too large"),
        ("limits = []; match = { a = { cidr = '10.0.0.0/33' } }", "not a network"),
        ("limits = []; match = { path = '/a{b}' }", "a whole segment"),
        ("limits = []; match = { path = '/{a}/{a}' }", "`a` is taken"),
        ("limits = []; overrides = 'q'", "has no policy `q`"),
        ("limits = []; overrides = 'p'", "circle: p -> p"),
        ("limits = [“1/s”]", "4: invalid TOML"),
    ] {
        let problems = try_load(&toml(&[("p", lines)])).err().unwrap_or_else(|| panic!("{lines} loads"));
        assert!(problems.0.len() == 1 && problems.to_string().contains(expected), "{lines}: {problems}");
        assert!(problems.0[0].hint.is_some() && problems.render(false).contains("rules.toml"));
    }
}

#[test]
fn all_errors_of_all_files_come_at_once() {
    let main = toml(&[("a", "limits = ['1/x']; scope = 'lokal'"), ("b", "limits = []; overrides = 'a'")]);
    let rules = toml(&[("a", "limits = []"), ("c", "limits = []; overrides = 'nobody'")]);
    let main = Source::new("main.toml", main + "[listen]\ngrpc = 1\n[domain.api]\nignore_cas = true");
    let problems = load(Some(&main), &[Source::new("more.toml", rules + "[listen]")]).unwrap_err();
    let places: Vec<_> = problems.iter().map(|it| it.location.as_ref().unwrap().to_string()).collect();
    let expected =
        ["main.toml:4", "main.toml:5", "main.toml:14", "more.toml:3", "more.toml:9", "more.toml:10"];
    assert_eq!(places, expected, "{problems}");
}

#[test]
fn faulty_chains_are_errors() {
    let chain = |parents: &[usize]| {
        let table =
            |(id, parent)| toml(&[(&format!("p{id}"), &format!("limits = []; overrides = 'p{parent}'"))]);
        let text: String = parents.iter().enumerate().map(table).collect();
        try_load(&(text + &toml(&[("p99", "limits = []")]))).unwrap_err().to_string()
    };
    assert!(chain(&[1, 2, 1]).contains("circle: p1 -> p2 -> p1"));
    assert!(chain(&Vec::from_iter((1..50).chain([99]))).contains("more than 32"));
    assert!(chain(&Vec::from_iter((1..90).chain([0]))).contains("more than 32"));
    let text = toml(&[
        ("a", "limits = []; mode = 'shadow'"),
        ("b", "limits = []; overrides = 'a'; mode = 'enforce'"),
    ]);
    assert!(try_load(&text).unwrap_err().to_string().contains("cannot be enforced"));
}

#[test]
fn a_rendered_problem_quotes_its_own_line_alone() {
    let main = Source::new("main.toml", "[valkey]\nurl = 'redis://:hunter2@h'\n[domain.api.x]\n");
    let text = load(Some(&main), &[]).unwrap_err().render(false);
    assert!(
        text.contains("main.toml:3") && text.contains("[domain.api.x]") && !text.contains("hunter2"),
        "{text}"
    );
}

#[test]
fn a_line_that_may_hold_a_secret_is_not_quoted() {
    for line in ["url = 'redis://:hunter2@h", "password = hunter2", "api_token = hunter2"] {
        let text = load(Some(&Source::new("main.toml", line)), &[]).unwrap_err().render(false);
        assert!(text.contains("main.toml:1") && !text.contains("hunter2"), "{text}");
    }
}

/// The warnings for `a` and `b`, which override `base`.
fn warnings(a: &str, b: &str) -> String {
    let over = |lines| format!("overrides = 'base'; limits = ['2/s']; {lines}");
    let base = ("base", "match = { host = ['h', 'i'] }; limits = ['1/s']");
    let ban = ("ban", "match = { ip = { cidr = '10.0.0.0/8' } }; action = 'deny'");
    let loaded = try_load(&toml(&[base, ban, ("a", &over(a)), ("b", &over(b))])).unwrap();
    loaded.warnings.iter().map(|warning| warning.message.as_str()).collect::<Vec<_>>().join("\n")
}

#[test]
fn policies_that_never_apply_and_ties_draw_warnings() {
    for (a, b, expected) in [
        ("match.x = '1'", "match.x = '2'", ""),
        ("match.x = '1'", "match.y = '1'; rank = 1", ""),
        ("match.x = 'a*'", "match.x = 'ab*'", ""),
        ("match.x.regex = '^a'", "match.x.regex = '^b'", ""),
        ("match.x = '1'", "match.x = '1'; mode = 'shadow'; rank = 1", ""),
        ("match.x = '1'", "match.y = '1'", "`a` and `b` can match the same call"),
        ("match.x = ['1', '2']", "match.x = ['2', '3']", "`a` and `b` can match the same call"),
        ("match.x.regex = '^a.'", "match.x.regex = 'a'", "`a` and `b` can match the same call"),
        ("match.x = '1'", "match.x = '1'", "`b` can never apply: its rival `a`"),
        ("match.x.regex = '^/s/[0-9]+$'", "match.x.prefix = '/s/'", "`a` can never apply: its rival `b`"),
        ("match.x = 'ab'", "match.x = 'a*'; rank = 1", "`a` can never apply: its rival `b`"),
        ("match.host = 'j'", "match.x = 'a*'", "`a` can never apply: no `host` matches both"),
        ("match.x = []", "match.y = 'a*'", "`a` can never apply: its list"),
        ("match.ip = '10.1.1.1'", "match.x = 'a*'", "`a` can never apply: `ban` denies"),
        ("match.x = '1'", "", "`base` can never apply: `b` overrides it"),
        ("match.path = '/a?b=1'", "match.x = 'a*'", "`/a?b=1` can never match"),
    ] {
        let found = warnings(a, b);
        assert!(
            found.starts_with(expected) && found.lines().count() == expected.lines().count(),
            "{a} | {b}: {found}"
        );
    }
}

#[test]
fn ten_thousand_rivals_draw_one_warning_for_one_mistake() {
    let rival = |n: usize| {
        let pattern = match n % 3 {
            0 => format!("'/t{n}/'"),
            1 => format!("'/t{n}/*'"),
            _ => format!("{{ regex = '^/t{n}/[0-9]+$' }}"),
        };
        toml(&[(&format!("t{n}"), &format!("overrides = 'base'; limits = ['2/s']; match.path = {pattern}"))])
    };
    let twin = ("t6000-twin", "overrides = 'base'; limits = ['3/s']; match.path = '/t6000/'");
    let text = toml(&[("base", "limits = ['1/s']"), twin]) + &(0..10_000).map(rival).collect::<String>();
    let messages: Vec<_> = try_load(&text).unwrap().warnings.into_iter().map(|it| it.message).collect();
    assert_eq!(
        messages,
        ["`t6000-twin` can never apply: its rival `t6000` matches all of its calls, and wins"]
    );
}

#[test]
fn common_mistakes_draw_one_warning_and_their_sound_twins_none() {
    for (lines, expected) in [
        ("match.ip = '10.0.0.0/8'", r#"{ cidr = "10.0.0.0/8" }"#),
        ("match.ip.prefix = '2001:db8::/32'", "cidr"),
        ("match.ip = ['10.0.0.1', '10.0.*', { exact = '10.0.0.0/8' }]", ""),
        ("match.path = '/users/:id/posts'", "`{id}`"),
        ("match.path = '^/v1/.*'", "{ regex = '^/v1/.*' }"),
        ("match.path = '/v1/.*'", "regex"),
        ("match.user = 'bot-[0-9]+'", "regex"),
        ("match.path = 'v1/*'", "start it with `/`"),
        ("match.path = ['/v1/a:run', '/report.*', '/**/.*', '**/x', { exact = '/:id' }]", ""),
        ("per = ['user, org']", r#"per = ["user", "org"]"#),
        ("per = 'user org'", r#"per = ["user", "org"]"#),
        ("per = ['route']", "gives `route` a value"),
        ("per = ['route']; match.path = '/a/*'", ""),
        ("[domain.apy]", "did you mean `api`?"),
        ("[domain.billing]", ""),
    ] {
        let found = try_load(&toml(&[("p", &format!("limits = ['1/s']; {lines}"))])).unwrap().warnings;
        assert_eq!(found.len(), expected.lines().count(), "{lines}: {found:?}");
        assert!(found.iter().all(|it| it.to_string().contains(expected)), "{lines}: {found:?}");
    }
}

#[test]
fn a_non_breaking_space_beside_a_key_is_named_in_every_format() {
    for (name, text) in [
        ("a.toml", "[[policy]]\ndomain~= 'a'"),
        ("a.toml", "[[policy]]\ndomain =~'a'"),
        ("a.yaml", "domain: a\ndescriptors~: []"),
        ("a.yaml", "# rules\ndomain:~a\ndescriptors: []"),
        ("a.yaml", "rate_limiting:\n  for_instance:~{per_seconds: 1, max_requests: 1}"),
        ("a.json", "{\n\"http_polling\":~{}}"),
        ("a.json", "{\"http_polling\": {},\n\"endpoints~\": []}"),
    ] {
        let loaded = load(None, &[Source::new(name, text.replace('~', "\u{a0}"))]);
        let found = loaded.map_or_else(|problems| problems, |it| Problems(it.warnings)).to_string();
        assert!(found.contains(&format!("{name}:2: there is a non-breaking space")), "{text}: {found}");
    }
    let meant = toml(&[("p", "limits = []; match.a = 'b\u{a0}c' # note\u{a0}: d")]);
    assert!(try_load(&meant).unwrap().warnings.is_empty());
}
