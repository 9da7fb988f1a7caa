//! Three brokers.

use std::collections::BTreeSet;

use super::*;

#[test]
fn every_broker_answers_alike_through_races_and_restarts() {
    let mut cluster = crate::cluster::calm_cluster(&["metadata.snapshot.changes=5"]);
    let registries: Vec<_> = cluster.iter().map(Registry::of).collect();
    let register = "POST /subjects/s/versions";
    let schema =
        |number| record(json!([{"name": format!("f{number}"), "type": "int", "default": 0}]));
    // All three race to register each schema, and at once read it from a neighbour.
    let race = |index: usize| {
        let ids = (0..5).map(|number| {
            let id = registries[index].ok(register, &schema(number))["id"].to_string();
            let read = registries[(index + 1) % 3].get(&format!("/schemas/ids/{id}"));
            assert_eq!(read["schema"], schema(number)["schema"]);
            id
        });
        ids.collect::<Vec<_>>()
    };
    let ids = std::thread::scope(|scope| {
        [0, 1, 2].map(|index| scope.spawn(move || race(index))).map(|it| it.join().unwrap())
    });
    assert_eq!(BTreeSet::from(ids).len(), 1);

    cluster.restart();
    assert_eq!(registries[1].ok(register, &schema(5))["id"], 6);
    assert_eq!(registries[2].get("/subjects/s/versions"), json!([1, 2, 3, 4, 5, 6]));

    // Alone, a broker still serves what it knows, but cannot say that an id is unknown.
    cluster[1..].iter_mut().for_each(Broker::kill);
    registries[0].get("/schemas/ids/6");
    registries[0].refuses("GET /schemas/ids/7", &NONE, 50002);
}
