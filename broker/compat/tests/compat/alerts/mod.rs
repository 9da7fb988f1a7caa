//! Each shipped alert rule is quiet on healthy brokers, and fires once its failure is caused.

mod failures;

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::Value;
use tidegate_compat::{Broker, Prometheus, in_checkout, wait_until};

macro_rules! alert_tests {
    ($($failure:ident fires $($alert:ident),+;)*) => {
        const TESTED: &[&str] = &[$($(stringify!($alert),)+)*];

        $(#[test]
        fn $failure() {
            let Fired = failures::$failure(Expected(&[$(stringify!($alert)),+]));
        })*
    };
}

alert_tests! {
    a_lost_quorum fires TidegateNoController, TidegateNoQuorum;
    a_dead_broker fires TidegateOfflinePartitions, TidegateBelowMinimumIsr, TidegateUnderReplicated;
    a_full_disk fires TidegateDiskFilling;
    a_broken_disk fires TidegateFailedReplicas;
    repaired_damage fires TidegateDamageFound;
    damage_found_before_the_first_scrape fires TidegateDamageFound;
    damage_with_no_other_replica fires TidegateDamagedReplicas;
    a_slow_disk fires TidegateSlowSync;
    a_plugin_that_panics fires TidegatePluginFailing;
    a_dead_destination fires TidegateRoutedBacklog;
    a_store_that_is_down fires TidegateRemoteStorageFailing;
    a_throttled_drain fires TidegateSlowMove;
    a_misspelt_rack fires TidegateReadsCrossRacks;
    a_source_that_deletes_a_topic_and_dies fires TidegateMirrorStopped, TidegateMirrorStalled;
}

#[test]
fn every_rule_has_a_test() {
    let file: Value = serde_saphyr::from_str(&shipped_rules()).unwrap();
    let rules =
        file["groups"].as_array().unwrap().iter().flat_map(|it| it["rules"].as_array().unwrap());
    let shipped: BTreeSet<_> = rules.filter_map(|rule| rule["alert"].as_str()).collect();
    assert_eq!(shipped, TESTED.iter().copied().collect());
}

fn shipped_rules() -> String {
    std::fs::read_to_string(in_checkout("deploy/monitoring/alerts.yaml")).unwrap()
}

/// The shipped rules, with nothing changed but their times.
fn hurried_rules() -> String {
    let shortened = [
        (r"for: \d+[smh]", "for: 1s"),
        (r"\[\d+[smh]\]", "[10s]"),
        (r"offset \d+[smh]", "offset 10s"),
    ];
    shortened.iter().fold(shipped_rules(), |rules, (pattern, shorter)| {
        Regex::new(pattern).unwrap().replace_all(&rules, *shorter).into()
    })
}

/// The alerts that a failure must fire.
struct Expected(&'static [&'static str]);

struct Watch(Prometheus, Expected);

/// What [`Watch::until_fired`] returns, so that no failure forgets to call it.
struct Fired;

impl Expected {
    /// For brokers that are still healthy.
    #[track_caller]
    fn watch(self, brokers: &[Broker]) -> Watch {
        let prometheus = Prometheus::start(brokers, &hurried_rules());
        self.0
            .iter()
            .for_each(|alert| assert_eq!(prometheus.state_of(alert), "inactive", "{alert}"));
        Watch(prometheus, self)
    }
}

impl Watch {
    /// Repeats `traffic` until every alert has fired.
    #[track_caller]
    fn until_fired(self, mut traffic: impl FnMut()) -> Fired {
        let Self(prometheus, Expected(alerts)) = self;
        let mut silent = alerts.to_vec();
        wait_until(&format!("all of {alerts:?} to fire"), || {
            traffic();
            silent.retain(|alert| prometheus.state_of(alert) != "firing");
            silent.is_empty()
        });
        Fired
    }
}
