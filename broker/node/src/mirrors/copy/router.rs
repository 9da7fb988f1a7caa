//! Keeps one fetcher running for each of the source's leaders.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tidegate_metadata::Mirror;
use tidegate_protocol::{ErrorCode, LeaderEpoch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Copier;
use super::cursor::{Cursor, Setback};
use super::fetcher::{Fetcher, Job};
use crate::mirrors::source::{Layout, Source};

const LEAST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A broker that has just started may not know a topic yet, so a deletion must last this long.
const DELETION_DOUBT: Duration = Duration::from_secs(5);

/// The partitions that one broker leads, each with its leader epoch there.
type Route = Vec<(Arc<Cursor>, LeaderEpoch)>;

pub(super) async fn route(copier: Arc<Copier>, mirror: Arc<Mirror>, cursors: Vec<Arc<Cursor>>) {
    let job = Job::new(copier, mirror);
    let mut source = match Source::of(&job.mirror) {
        Ok(source) => source,
        Err(problem) => return cursors.iter().for_each(|it| it.hold_back(&problem)),
    };
    let names: BTreeSet<_> =
        cursors.iter().map(|it| it.partition.name().topic.to_string()).collect();
    let (mut running, mut missing_since) = (BTreeMap::<String, (Route, _)>::new(), BTreeMap::new());
    let mut failure_pause = LEAST_PAUSE;
    loop {
        let layout = match source.layout(Some(Vec::from_iter(names.clone()))).await {
            Ok(layout) => layout,
            Err(problem) => {
                // Whatever answers at the leaders' addresses now may be another cluster.
                running.clear();
                cursors.iter().for_each(|it| it.hold_back(&problem));
                sleep(failure_pause).await;
                failure_pause = (failure_pause * 2).min(LONGEST_PAUSE);
                continue;
            }
        };
        failure_pause = LEAST_PAUSE;
        missing_since.retain(|name: &String, _| layout.topic(name).is_err());
        let (mut routes, mut pause) = (BTreeMap::<_, Route>::new(), LONGEST_PAUSE);
        for cursor in &cursors {
            match leader_of(cursor, &layout, &mut missing_since) {
                Ok((leader, epoch)) => {
                    routes.entry(leader.to_owned()).or_default().push((cursor.clone(), epoch))
                }
                Err(setback) => {
                    job.suffer(cursor, setback).await;
                    pause = LEAST_PAUSE;
                }
            }
        }
        let key = |route: &Route| {
            Vec::from_iter(route.iter().map(|(it, epoch)| (it.partition.id(), *epoch)))
        };
        running.retain(|leader, (route, _)| routes.get(leader).map(key) == Some(key(route)));
        for (leader, route) in routes {
            running.entry(leader.clone()).or_insert_with(|| {
                let fetching = Fetcher::run(job.clone(), leader, route.clone());
                (route, AbortOnDropHandle::new(tokio::spawn(fetching)))
            });
        }
        sleep(LEAST_PAUSE).await;
        let _ = timeout(pause, job.doubts_routes.notified()).await;
    }
}

fn leader_of<'a>(
    cursor: &Cursor,
    layout: &'a Layout,
    missing_since: &mut BTreeMap<String, Instant>,
) -> Result<(&'a str, LeaderEpoch), Setback> {
    let at = cursor.partition.name();
    let name = &at.topic;
    match layout.topic(name) {
        Ok(topic) if topic.is_other_than(cursor.source_id) => Err(Setback::Lasting(format!(
            "the source has re-created {name}; the copy of the old topic is kept"
        ))),
        Ok(_) => layout
            .leader_of(at)
            .ok_or_else(|| Setback::Passing(format!("{at} has no leader at the source"))),
        Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => {
            let since = missing_since.entry(name.to_string()).or_insert_with(Instant::now);
            Err(match since.elapsed() < DELETION_DOUBT {
                true => Setback::Passing(format!("the source has no topic {name}")),
                false => {
                    Setback::Lasting(format!("the source has deleted {name}; the copy is kept"))
                }
            })
        }
        Err(code) => Err(Setback::Passing(format!("the source answers {code}"))),
    }
}
