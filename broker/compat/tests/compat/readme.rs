use tidegate_compat::{Broker, Run, in_checkout};

#[test]
fn the_quick_start_prints_the_one_matching_record() {
    let readme = std::fs::read_to_string(in_checkout("README.md")).unwrap();
    let block = readme.split("```sh\n").nth(2).unwrap().split("```").next().unwrap();
    let (broker, mut printed) = (Broker::start(&[]), String::new());
    for line in block.lines() {
        let (input, command) = line.split_once("tidegate ").unwrap();
        let input = input.trim_start_matches("echo ").replace(" | ", "\n");
        printed = broker.cli_command(command).run_with_input(&input).succeeds();
    }
    assert_eq!(printed, "Lisbon\n");
}
