//! The broker's settings in layers: defaults, a file, `TIDEGATE_*` variables, then flags.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use figment::Figment;
use figment::providers::{Format, Serialized, Toml};
use figment::value::{Dict, Value};
use tidegate_metadata::Configs;
use tidegate_metadata::config::{StaticConfig, is_broker_key, resembles_broker_key};

use super::kafka_file;
use crate::input;

const PREFIX: &str = "TIDEGATE_";

/// Variables that are not settings. The flags of this and of other commands read them.
const OTHER_VARIABLES: [&str; 11] = [
    "ADMIN",
    "BOOTSTRAP",
    "COMMAND_CONFIG",
    "TOKEN",
    "CONFIG",
    "PASSWORD",
    "SASL_MECHANISM",
    "TLS_CA",
    "TLS_CERT",
    "TLS_KEY",
    "USER",
];

/// Short names, as the flags have them, that files and variables may use too.
const ALIASES: [(&str, &str); 4] = [
    ("data.dir", "log.dirs"),
    ("log.dir", "log.dirs"),
    ("voters", "controller.quorum.voters"),
    ("broker.id", "node.id"),
];

/// Each sets the first listener's address in one of Kafka's lists.
const ADDRESS_KEYS: [(&str, &str); 2] =
    [("listen", "listeners"), ("advertise", "advertised.listeners")];

#[derive(clap::Args)]
pub struct Serve {
    /// A TOML file of settings, or a Kafka broker's .properties file
    #[arg(long, value_name = "FILE", env = "TIDEGATE_CONFIG")]
    config: Option<PathBuf>,
    /// The data folder [default: tidegate-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// The address of the first Kafka listener [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The address that its clients are told to use
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// The address of the gRPC admin port [default: 127.0.0.1:9644]
    #[arg(long, value_name = "HOST:PORT")]
    admin_listen: Option<String>,
    /// A port of its own for the schema registry, which is also at /registry on the admin port
    #[arg(long, value_name = "HOST:PORT")]
    registry_listen: Option<String>,
    /// The address of /metrics, /healthz and /readyz [default: 127.0.0.1:9464]
    #[arg(long, value_name = "HOST:PORT")]
    metrics_listen: Option<String>,
    /// This broker's id [default: 1]
    #[arg(long, value_name = "N")]
    node_id: Option<String>,
    /// The address on which other brokers reach this one
    #[arg(long, value_name = "HOST:PORT")]
    cluster_listen: Option<String>,
    /// The cluster's founding voters
    #[arg(long, value_name = "ID@HOST:PORT,...")]
    voters: Option<String>,
    /// Any setting, by its name
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

/// The settings whose values came from the file.
pub(super) struct FromFile {
    path: PathBuf,
    keys: Vec<String>,
}

impl FromFile {
    /// Adds the file's name to an error about one of its settings. Some mistakes show only when
    /// settings are combined or used, and the messages for those start with the setting's key.
    pub fn add_file_name(&self, error: anyhow::Error) -> anyhow::Error {
        let message = error.to_string();
        let first_word = message.split([' ', ':']).next().unwrap_or_default();
        if self.keys.iter().any(|key| key == first_word) {
            error.context(self.path.display().to_string())
        } else {
            error
        }
    }
}

impl Serve {
    /// Also returns warnings, which wait until the log is set up.
    pub(super) fn load(&self) -> Result<(Configs, FromFile, Vec<String>)> {
        let (variables, mut warnings) =
            from_variables(std::env::vars_os().filter_map(|(name, value)| {
                Some((name.into_string().ok()?, value.into_string().ok()?))
            }))?;
        let flags = self.flags()?;
        let file = match &self.config {
            None => Configs::new(),
            Some(path)
                if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("properties")) =>
            {
                let overrides = variables.clone().into_iter().chain(flags.clone()).collect();
                let (settings, notice) = kafka_file::read(path, &overrides)?;
                warnings.extend(notice);
                settings
            }
            Some(path) => from_file(path)?,
        };
        let is_in_force =
            |key: &&String| !variables.contains_key(*key) && !flags.contains_key(*key);
        let keys = file.keys().filter(is_in_force).cloned().collect();
        let origin = FromFile { path: self.config.clone().unwrap_or_default(), keys };
        Ok((merge([file, variables, flags])?, origin, warnings))
    }

    fn flags(&self) -> Result<Configs> {
        let mut settings = Configs::new();
        for pair in &self.set {
            let (key, value) = pair
                .split_once('=')
                .with_context(|| format!("--set takes KEY=VALUE, and {pair:?} has no '='"))?;
            put(&mut settings, key.trim(), value).context("--set")?;
        }
        let named = [
            ("data-dir", &self.data_dir),
            ("listen", &self.listen),
            ("advertise", &self.advertise),
            ("admin-listen", &self.admin_listen),
            ("registry-listen", &self.registry_listen),
            ("metrics-listen", &self.metrics_listen),
            ("node-id", &self.node_id),
            ("cluster-listen", &self.cluster_listen),
            ("voters", &self.voters),
        ];
        for (flag, value) in
            named.into_iter().filter_map(|(flag, value)| Some((flag, value.as_ref()?)))
        {
            put(&mut settings, flag, value).with_context(|| format!("--{flag}"))?;
        }
        Ok(settings)
    }
}

/// A later layer wins. So its list of listeners also replaces the address that an earlier layer
/// gave.
fn merge(mut layers: [Configs; 3]) -> Result<Configs> {
    for (key, list) in ADDRESS_KEYS {
        let last_with_list = layers.iter().rposition(|layer| layer.contains_key(list));
        for earlier in &mut layers[..last_with_list.unwrap_or(0)] {
            earlier.remove(key);
        }
    }
    let merged =
        layers.into_iter().fold(Figment::new(), |all, it| all.merge(Serialized::defaults(it)));
    let mut settings = merged.extract()?;
    address_first_listener(&mut settings);
    Ok(settings)
}

fn canonical(key: &str) -> String {
    let key =
        if key.starts_with("listener.name.") { key.into() } else { key.replace(['_', '-'], ".") };
    ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |(_, name)| (*name).into())
}

fn is_address_key(key: &str) -> bool {
    ADDRESS_KEYS.iter().any(|(address, _)| *address == key)
}

fn put(settings: &mut Configs, key: &str, value: &str) -> Result<()> {
    let key = canonical(key);
    if is_address_key(&key) {
        value.parse::<tidegate_metadata::Endpoint>().map_err(|fault| anyhow!("{key}: {fault}"))?;
    } else {
        StaticConfig::check(&key, value).map_err(|fault| anyhow!(fault))?;
    }
    settings.insert(key, value.into());
    Ok(())
}

fn from_file(path: &Path) -> Result<Configs> {
    let reading = || {
        let table: Dict = Toml::from_str(&input::read_text(path)?).map_err(|fault| {
            let hint = "a Kafka broker's file needs a name that ends in .properties";
            anyhow!("{} ({hint})", fault.to_string().trim_end())
        })?;
        let mut settings = Configs::new();
        table.iter().try_for_each(|(key, value)| flatten(&mut settings, key, value))?;
        anyhow::Ok(settings)
    };
    reading().with_context(|| path.display().to_string())
}

/// `a.b = 1`, `"a.b" = 1` and a table `[a]` with `b = 1` all set `a.b`.
fn flatten(settings: &mut Configs, key: &str, value: &Value) -> Result<()> {
    match value {
        Value::Dict(_, table) => table
            .iter()
            .try_for_each(|(inner, value)| flatten(settings, &format!("{key}.{inner}"), value)),
        _ if settings.contains_key(&canonical(key)) => bail!("{key} is set twice; keep one"),
        _ => put(
            settings,
            key,
            &to_text(value).with_context(|| {
                format!("{key} takes a string, a number, a boolean or a list of those")
            })?,
        ),
    }
}

fn to_text(value: &Value) -> Option<String> {
    match value {
        Value::String(_, text) => Some(text.clone()),
        Value::Bool(_, flag) => Some(flag.to_string()),
        Value::Num(_, number) => number
            .to_i128()
            .map(|whole| whole.to_string())
            .or_else(|| Some(number.to_f64()?.to_string())),
        Value::Array(_, items) => {
            Some(items.iter().map(to_text).collect::<Option<Vec<_>>>()?.join(","))
        }
        _ => None,
    }
}

/// An unknown variable is an error only if it resembles a setting, because others share the prefix:
/// Kubernetes sets several for each Service whose name starts with `tidegate`.
fn from_variables(
    variables: impl Iterator<Item = (String, String)>,
) -> Result<(Configs, Vec<String>)> {
    let (mut settings, mut warnings) = (Configs::new(), Vec::new());
    for (name, value) in variables {
        let Some(key) = name
            .strip_prefix(PREFIX)
            .map(|rest| canonical(&rest.to_ascii_lowercase().replace('_', ".")))
        else {
            continue;
        };
        if OTHER_VARIABLES.contains(&&name[PREFIX.len()..]) {
            continue;
        }
        let is_for_service = key.split('.').any(|word| word == "port" || word == "service");
        if is_broker_key(&key)
            || is_address_key(&key)
            || resembles_broker_key(&key) && !is_for_service
        {
            put(&mut settings, &key, &value).context(name)?;
        } else {
            warnings.push(format!("ignoring {}, which names no setting", name.escape_debug()));
        }
    }
    Ok((settings, warnings))
}

/// Folds `listen` and `advertise` into Kafka's lists, as the addresses of the first listener.
fn address_first_listener(settings: &mut Configs) {
    let entries = |settings: &Configs, key| -> Vec<String> {
        settings
            .get(key)
            .into_iter()
            .flat_map(|list: &String| list.split(','))
            .map(|entry| entry.trim().into())
            .collect()
    };
    let first = entries(settings, "listeners")
        .first()
        .and_then(|entry| Some(entry.split_once("://")?.0.to_owned()));
    let scheme = format!("{}://", first.as_deref().unwrap_or("PLAINTEXT"));
    for (key, list) in ADDRESS_KEYS {
        if let Some(address) = settings.remove(key) {
            let others = entries(settings, list)
                .into_iter()
                .filter(|entry| !entry.is_empty() && !entry.starts_with(&scheme));
            settings.insert(
                list.into(),
                [format!("{scheme}{address}")]
                    .into_iter()
                    .chain(others)
                    .collect::<Vec<_>>()
                    .join(","),
            );
        }
    }
}

#[test]
fn the_later_of_an_address_and_its_list_wins() {
    for (key, list) in ADDRESS_KEYS {
        let address = || Configs::from_iter([(key.into(), "a:1".into())]);
        let whole = || Configs::from_iter([(list.into(), "PLAINTEXT://b:2".into())]);
        let outcome = |layers| merge(layers).unwrap()[list].clone();
        assert_eq!(outcome([address(), Configs::new(), whole()]), "PLAINTEXT://b:2");
        assert_eq!(outcome([whole(), address(), Configs::new()]), "PLAINTEXT://a:1");
    }
}
