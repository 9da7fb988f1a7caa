//! Who leads when no replica is known to be complete.

use std::fs::File;

use tidegate_compat::{Broker, Cluster, Server, eventually};
use tidegate_protocol::{ErrorCode, NodeId};

use super::{
    REPLICATED, await_identical, await_whole, batch_of_number, calm_cluster, create_on, numbers_in,
    placement, write_number,
};

#[test]
fn after_every_replica_crashes_the_longest_log_leads() {
    let mut cluster =
        calm_cluster(&[&REPLICATED[..], &["auto.leader.rebalance.enable=false"]].concat());
    await_whole(&cluster[0], 3);
    create_on(&cluster[0], "cached", &[1, 2, 3], &[("durability", "write")]);
    (0..10).for_each(|number| write_number(&cluster[0], "cached", number));
    let before = placement(&cluster[0], "cached");
    assert_eq!(before.isr_nodes.len(), 3);

    cluster.iter_mut().for_each(Broker::kill);
    // As power loss would. Broker 2 is spared, since neither preference nor a tie would choose it.
    for (place, kept_tenths) in [(0, 3), (2, 7)] {
        let path = cluster[place].data_dir().join(format!("cached-0/{:020}.log", 0));
        let segment = File::options().write(true).open(path).unwrap();
        segment.set_len(segment.metadata().unwrap().len() * kept_tenths / 10).unwrap();
    }
    cluster.restart();
    let after = eventually("a leader with a whole ISR", || {
        Some(placement(&cluster[1], "cached")).filter(|it| it.isr_nodes.len() == 3)
    });
    assert_eq!(after.leader_id, NodeId(2));
    assert!(after.leader_epoch > before.leader_epoch);
    assert_eq!(numbers_in(&cluster[1], "cached"), Vec::from_iter(0..10));
    await_identical(&cluster, "cached-0");
}

#[test]
fn a_replica_that_fell_behind_leads_only_after_an_unclean_election() {
    elect_uncleanly(|broker| {
        let elect = "kafka-leader-election --election-type unclean --topic risky --partition 0";
        let said = broker.tool(elect).succeeds();
        assert!(said.contains("Successfully completed"), "{said}");
    });
    elect_uncleanly(|broker| broker.admin(&["cluster elect-leaders risky --unclean"]));
}

fn elect_uncleanly(elect: fn(&Broker)) {
    let mut cluster = Cluster::start(3, &[]);
    await_whole(&cluster[0], 3);
    create_on(&cluster[0], "risky", &[1, 2], &[]);
    write_number(&cluster[0], "risky", 0);
    assert!(cluster[1].stop().success());
    write_number(&cluster[0], "risky", 1);
    cluster[0].kill();
    cluster[1].restart();
    assert_eq!(placement(&cluster[1], "risky").leader_id, NodeId::NONE);
    let refused = cluster[1].wire().produce("risky", 0, &batch_of_number(9));
    assert_eq!(refused.error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);

    elect(&cluster[1]);
    write_number(&cluster[1], "risky", 2);

    // The old leader gives up the record that only it had.
    cluster[0].restart();
    await_identical(&cluster[..2], "risky-0");
    assert_eq!(numbers_in(&cluster[1], "risky"), [0, 2]);
}
