//! A topic policy's list of violations must not give away the names of topics.

use super::*;

#[test]
fn plugin_describe_lists_only_the_topics_that_the_caller_may_describe() {
    let (broker, _port) = with_login_port();
    for line in [
        "topic create hidden",
        "topic create seen",
        "plugin attach topic-rules --cluster --param min-partitions=2",
    ] {
        as_root(&broker, line).succeeds();
    }
    let violators = |user: &str| {
        let line = format!("plugin describe topic-rules -o json --user {user} --password secret");
        let described = broker.cli(&line).json();
        let violations = described["violations"].as_array().unwrap().iter();
        Vec::from_iter(violations.map(|it| it["topic"].as_str().unwrap().to_owned()))
    };
    assert_eq!(violators("root"), ["hidden", "seen"]);
    holding(&broker, &["describe --cluster", "describe --topic seen"], || {
        assert_eq!(violators("holder"), ["seen"]);
    });
}
