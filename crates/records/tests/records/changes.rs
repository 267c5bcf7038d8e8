use quotaline_records::{Action, AuditFilter, DONE, PENDING, Records};

use crate::{Place, at, author, draft, put};

on_both!(audits_each_change_and_reverts_at_expiry, a_follower_misses_no_change_of_several_writers);

async fn trail(records: &Records, filter: AuditFilter) -> Vec<String> {
    let entries = records.audit(&filter, 100).await.unwrap();
    let line = |it: quotaline_records::AuditEntry| {
        format!("{} {} {} [{}] [{}] {}", it.id, it.author.actor, it.action, it.before, it.after, it.outcome)
    };
    entries.into_iter().rev().map(line).collect()
}

async fn audits_each_change_and_reverts_at_expiry(place: &Place) {
    let records = place.open().await;
    put(&records, 0, draft("acme", "150", None)).await;
    put(&records, 1, draft("acme", "300", Some(50))).await;
    let doubled = put(&records, 2, draft("acme", "600", Some(100))).await;
    assert_eq!([99, 100].map(|now| doubled.text_at(at(now))), [Some("600"), Some("150")]);
    assert_eq!((doubled.revision, doubled.created_at, doubled.updated_at), (3, at(0), at(2)));
    assert_eq!(records.news(None).await.unwrap().policies, [doubled]);

    let mut abandoned = records.change(|| at(3)).await.unwrap();
    abandoned.put(draft("acme", "never", None), &author()).await.unwrap();
    drop(abandoned);
    for now in [99, 100, 101] {
        let mut change = records.change(|| at(now)).await.unwrap();
        change.expire("api", "acme").await.unwrap();
        change.commit().await.unwrap();
    }
    let mut change = records.change(|| at(102)).await.unwrap();
    assert_eq!(change.delete("api", "acme", &author()).await.unwrap().unwrap().text, "150");
    assert_eq!(change.delete("api", "acme", &author()).await.unwrap(), None);
    let intent = change.intend(Action::Reset, "web", "user=ann", "7 used", &author()).await.unwrap();
    change.commit().await.unwrap();
    let newest = records.audit(&AuditFilter::default(), 1).await.unwrap();
    assert_eq!((&*newest[0].outcome, &newest[0].author, newest[0].at), (PENDING, &author(), at(102)));
    records.conclude(intent, "0 used", DONE).await.unwrap();
    records.conclude(intent, "", "failed: too late").await.unwrap();

    let expected = [
        "1 support put [] [150] done",
        "2 support put [150] [300] done",
        "3 support put [300] [600] done",
        "4 quotaline expire [600] [150] done",
        "5 support delete [150] [] done",
        "6 support reset [7 used] [0 used] done",
    ];
    assert_eq!(trail(&records, AuditFilter::default()).await, expected);
    assert_eq!(
        trail(&records, AuditFilter { domain: "web".into(), ..Default::default() }).await,
        expected[5..]
    );
    let older = AuditFilter { target: "acme".into(), older_than: Some(3), ..Default::default() };
    assert_eq!(trail(&records, older).await, expected[..2]);
}

async fn a_follower_misses_no_change_of_several_writers(place: &Place) {
    let (follower, mut writers) = (place.open().await, tokio::task::JoinSet::new());
    for writer in 0..3 {
        let records = place.open().await;
        writers.spawn(async move {
            for number in 0..5 {
                let mut change = records.change(|| at(number)).await.unwrap();
                change.put(draft(&format!("{writer}-{number}"), "text", None), &author()).await.unwrap();
                // A slow transaction, which later numbers must not overtake.
                tokio::time::sleep(std::time::Duration::from_millis(10 * writer)).await;
                change.commit().await.unwrap();
            }
        });
    }
    let (mut cursor, mut seen) = (None, std::collections::BTreeSet::new());
    loop {
        while let Some(ended) = writers.try_join_next() {
            ended.unwrap();
        }
        let is_last_look = writers.is_empty();
        let news = follower.news(cursor).await.unwrap();
        assert_eq!(
            news.complete,
            cursor.is_none_or(|it: quotaline_records::Cursor| it.id == 0 && news.cursor.id > 0)
        );
        seen.extend(news.policies.iter().map(|policy| policy.revision));
        assert!(
            (1..=news.cursor.id).all(|revision| seen.contains(&revision)),
            "{seen:?} at {:?}",
            news.cursor
        );
        cursor = Some(news.cursor);
        if is_last_look {
            break;
        }
        tokio::time::sleep(quotaline_testing::POLL_INTERVAL).await;
    }
    assert_eq!(seen.len(), 15);
}

#[tokio::test]
async fn a_replaced_database_is_read_afresh_even_at_the_same_number() {
    let places = [Place::sqlite(), Place::sqlite()];
    let (old, new) = (places[0].open().await, places[1].open().await);
    put(&old, 0, draft("old", "text", None)).await;
    let cursor = old.news(None).await.unwrap().cursor;
    for now in [5, 6] {
        put(&new, now, draft("new", "text", None)).await;
        let news = new.news(Some(cursor)).await.unwrap();
        assert!(news.complete && news.policies.len() == 1, "{news:?}");
    }
}

#[tokio::test]
async fn a_copy_follows_its_original_and_tells_none_from_unknown() {
    let places = [Place::sqlite(), Place::sqlite()];
    let (original, copy) = (places[0].open().await, places[1].open().await);
    assert_eq!(copy.copied().await.unwrap(), None);
    let mut cursor = None;
    for now in 0..3 {
        let news = original.news(cursor).await.unwrap();
        copy.copy(&news).await.unwrap();
        cursor = Some(news.cursor);
        assert_eq!(copy.copied().await.unwrap(), Some(original.news(None).await.unwrap()));
        put(&original, now, draft(&format!("p{now}"), "text", Some(99))).await;
    }
}
