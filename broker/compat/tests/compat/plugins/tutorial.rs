//! Runs the commands of the SDK's tutorial.

use std::path::Path;
use std::process::Command;

use tidegate_compat::{Client, Run, Server, tidegate};

use super::load::Load;
use super::*;

fn shell(broker: &Broker, script: &str) -> String {
    let binary = tidegate();
    let folder = Path::new(binary.get_program()).parent().unwrap();
    let rustc =
        Command::new(in_checkout("scripts/build-plugins")).arg("--toolchain").run().succeeds();
    // A first build may take longer than the harness waits.
    let output = Command::new("bash")
        .args(["-euc", script])
        .current_dir(broker.folder())
        .env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()))
        .env("RUSTC", rustc.trim())
        .env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("new-projects"))
        .env("TIDEGATE_ADMIN", broker.admin.to_string())
        .env("TIDEGATE_BOOTSTRAP", broker.bootstrap())
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn tenant_pin_goes_from_a_new_project_to_live_traffic() {
    let page = std::fs::read_to_string(in_checkout("docs/sdk-tutorial.md")).unwrap();
    let blocks: Vec<_> =
        page.split("```sh\n").skip(1).filter_map(|it| it.split("```").next()).collect();
    let [write, try_out, shadow, live, change] = blocks[..] else {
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
