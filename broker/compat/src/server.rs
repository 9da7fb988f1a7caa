//! What a test can do with any broker that speaks Kafka's protocol.

use std::process::Command;

use crate::{Client, Finished, Job, Run, Wire, java};

pub trait Server {
    /// `HOST:PORT`, or several separated by commas.
    fn bootstrap(&self) -> String;

    /// A producer or a consumer of `topic`, to be set up further and then started.
    fn client(&self, client: Client, topic: &str) -> Job {
        Job::new(client, &self.bootstrap(), topic)
    }

    /// One of Kafka's tools, such as `kafka-topics --list`, with `--bootstrap-server` filled in.
    /// The line is split at spaces.
    fn tool_command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = java(tool_class(words.next().unwrap_or_default()));
        command.args(["--bootstrap-server", &self.bootstrap()]).args(words);
        command
    }

    #[track_caller]
    fn tool(&self, line: &str) -> Finished {
        self.tool_command(line).run()
    }

    /// A blocking connection to the first broker.
    fn wire(&self) -> Wire {
        Wire::connect(self.bootstrap().split(',').next().unwrap_or_default())
    }
}

/// Any other name is taken to be a class.
fn tool_class(script: &str) -> &str {
    match script {
        "kafka-acls" => "org.apache.kafka.tools.AclCommand",
        "kafka-configs" => "org.apache.kafka.tools.ConfigCommand",
        "kafka-console-consumer" => "org.apache.kafka.tools.consumer.ConsoleConsumer",
        "kafka-console-producer" => "org.apache.kafka.tools.ConsoleProducer",
        "kafka-console-share-consumer" => "org.apache.kafka.tools.consumer.ConsoleShareConsumer",
        "kafka-consumer-groups" => "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
        "kafka-delete-records" => "org.apache.kafka.tools.DeleteRecordsCommand",
        "kafka-leader-election" => "org.apache.kafka.tools.LeaderElectionCommand",
        "kafka-log-dirs" => "org.apache.kafka.tools.LogDirsCommand",
        "kafka-metadata-quorum" => "org.apache.kafka.tools.MetadataQuorumCommand",
        "kafka-reassign-partitions" => "org.apache.kafka.tools.reassign.ReassignPartitionsCommand",
        "kafka-share-groups" => "org.apache.kafka.tools.consumer.group.ShareGroupCommand",
        "kafka-topics" => "org.apache.kafka.tools.TopicCommand",
        "kafka-transactions" => "org.apache.kafka.tools.TransactionsCommand",
        class => class,
    }
}
