//! `tidegate quota`.

use anyhow::Result;
use tidegate_proto::{ListQuotasRequest, PutQuotaRequest, Quota};

use super::{Guard, guarded};
use crate::admin::{Admin, AdminCommand, all_pages};
use crate::output;

/// The name that Kafka's tools use for the default quota. The admin API uses an empty name.
const DEFAULT: &str = "<default>";

#[derive(clap::Args)]
pub struct Quotas {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Set a quota; a rate that is left out becomes unlimited
    #[command(group = clap::ArgGroup::new("rate").required(true).multiple(true))]
    Set {
        #[command(flatten)]
        entity: Entity,
        /// Bytes a second that may be written to each broker
        #[arg(long, value_name = "N", group = "rate")]
        producer_byte_rate: Option<f64>,
        /// Bytes a second that may be read from each broker
        #[arg(long, value_name = "N", group = "rate")]
        consumer_byte_rate: Option<f64>,
        /// The share of one thread's time that its requests may take on each broker, in percent
        #[arg(long, value_name = "N", group = "rate")]
        request_percentage: Option<f64>,
        /// Partitions a second that may be created or deleted through each broker
        #[arg(long, value_name = "N", group = "rate")]
        controller_mutation_rate: Option<f64>,
        #[command(flatten)]
        guard: Guard,
    },
    /// List quotas
    List,
    /// Delete a quota
    Delete {
        #[command(flatten)]
        entity: Entity,
        #[command(flatten)]
        guard: Guard,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Entity {
    /// The user that it binds; "<default>" is each one with no quota of its own
    #[arg(long, value_name = "NAME")]
    for_user: Option<String>,
    /// The client id that it binds; "<default>" is each one with no quota of its own
    #[arg(long, value_name = "ID")]
    for_client_id: Option<String>,
}

impl Entity {
    fn unlimited(self) -> Quota {
        let (user, client_id) = (name_for_api(self.for_user), name_for_api(self.for_client_id));
        Quota { user, client_id, ..Default::default() }
    }
}

pub fn name_for_api(name: Option<String>) -> Option<String> {
    name.map(|name| if name == DEFAULT { String::new() } else { name })
}

pub fn name_for_people(name: Option<String>) -> Option<String> {
    name.map(|name| if name.is_empty() { DEFAULT.into() } else { name })
}

impl AdminCommand for Quotas {
    async fn run(self, admin: &Admin) -> Result<()> {
        let mut access = admin.access().await?;
        let (quota, guard, sentence) = match self.verb {
            Verb::Set {
                entity,
                producer_byte_rate,
                consumer_byte_rate,
                request_percentage,
                controller_mutation_rate,
                guard,
            } => {
                let quota = Quota {
                    producer_byte_rate,
                    consumer_byte_rate,
                    request_percentage,
                    controller_mutation_rate,
                    ..entity.unlimited()
                };
                (quota, guard, "Set the quota")
            }
            Verb::Delete { entity, guard } => (entity.unlimited(), guard, "Deleted the quota"),
            Verb::List => {
                let all = all_pages!(access, list_quotas, ListQuotasRequest::default(), quotas);
                admin.output().print(&all, |_| {
                    let shown = |it: Quota| Quota {
                        user: name_for_people(it.user),
                        client_id: name_for_people(it.client_id),
                        ..it
                    };
                    let rows: Vec<_> = all.iter().cloned().map(shown).collect();
                    let columns = "user client_id producer_byte_rate consumer_byte_rate \
                                   request_percentage controller_mutation_rate revision";
                    output::table(&output::to_value(&rows), columns);
                });
                return Ok(());
            }
        };
        access.put_quota(guarded!(guard, PutQuotaRequest { quota: Some(quota.clone()) })).await?;
        guard.dry_run.report(admin, &quota, sentence);
        Ok(())
    }
}
