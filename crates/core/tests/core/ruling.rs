use quotaline_core::{Amount, Basis, Charge, Effect, Group, Limit, Role, Ruling, Span, Standing, Verdict};

use crate::charge;

const ROLES: [Role; 6] = [
    Role::Required,
    Role::Alternative(Group(0)),
    Role::Alternative(Group(1)),
    Role::Alternative(Group(1)),
    Role::Shadow(Group(2)),
    Role::Shadow(Group(2)),
];

fn charges() -> [Charge; 6] {
    ROLES.map(|role| Charge { role, ..charge(&Limit::fixed_window(Amount::ONE, Span::SECOND), 1) })
}

#[test]
fn groups_are_taken_whole_and_only_if_the_call_passes() {
    for (unfit, allowed, taken) in [
        (&[][..], true, &[0, 1, 2, 3, 4, 5][..]),
        (&[0], false, &[]),
        (&[2], true, &[0, 1, 4, 5]),
        (&[1, 3], false, &[]),
        (&[5], true, &[0, 1, 2, 3]),
    ] {
        let (charges, mut ruling) = (charges(), Ruling::default());
        unfit.iter().for_each(|&index: &usize| ruling.refuse(ROLES[index]));
        ruling.weigh_alternatives(&charges);
        let applied: Vec<usize> = (0..6).filter(|&index| ruling.applies(&charges[index])).collect();
        assert_eq!((ruling.allows(), &applied[..]), (allowed, taken), "with {unfit:?} not fitting");
        assert!(ruling.applies(&Charge { effect: Effect::Incurred, ..charges[0].clone() }));
    }
}

#[test]
fn the_wait_clears_what_is_required_and_the_quickest_alternative() {
    const NEVER: u64 = u64::MAX;
    for (waits, want) in [
        ([3, 0, 9, 0, 50, 0], Some(3)),
        ([3, 8, 5, 7, 50, 0], Some(7)),
        ([0, NEVER, 5, 0, NEVER, 0], Some(5)),
        ([NEVER, 0, 0, 0, 0, 0], None),
    ] {
        let standing = |secs| Standing {
            exceeded: secs > 0,
            retry_after: (secs != NEVER).then(|| Span::from_secs(secs)),
            ..Standing::default()
        };
        let verdict =
            Verdict::new(false, &charges(), waits.into_iter().map(standing).collect(), Basis::Exact);
        assert_eq!(verdict.retry_after, want.map(Span::from_secs), "{waits:?}");
    }
}
