//! Runs the commands of the SDK's tutorial.

use tidegate_compat::{Client, Server};

use super::load::Load;
use super::*;
use crate::manual::{commands_in, shell};

#[test]
fn tenant_pin_goes_from_a_new_project_to_live_traffic() {
    let [write, try_out, shadow, live, change] = &commands_in("docs/sdk-tutorial.md")[..] else {
        panic!("the tutorial has other steps")
    };
    let broker = Broker::start(&[]);
    assert!(shell(&broker, write).contains("1 passed"));
    assert!(shell(&broker, try_out).contains("Skew: 2.00"));
    let shadowed = shell(&broker, shadow);
    assert!(
        shadowed.contains("would move 1 of 1 records") && shadowed.contains("1,0,0,0"),
        "{shadowed}"
    );
    assert!(shell(&broker, live).ends_with("routed\n"));

    let job = broker.client(Client::Java, "orders");
    let load = Load::during(vec![job], |_| drop(shell(&broker, change)));
    let is_typed = |record: &Record| record.key.is_none();
    let (typed, loaded): (Vec<_>, Vec<_>) =
        broker.records("orders").into_iter().partition(is_typed);
    let placed: Vec<_> = typed.iter().map(|it| (it.text(), it.partition.unwrap())).collect();
    assert_eq!(placed, [("routed", 0), ("pinned", 1), ("shadowed", 3)]);
    load.check(&loaded);

    let of =
        |tenant: &'static str| loaded.iter().filter(move |record| record.headers[0].1 == tenant);
    assert!(of("acme").all(|record| record.partition == Some(0)));
    // The load's timestamps count down.
    assert_eq!(of("globex").min_by_key(|record| record.timestamp).unwrap().partition, Some(1));
    assert!(of("initech").chain(of("hooli")).all(|record| record.partition != Some(0)));
}
