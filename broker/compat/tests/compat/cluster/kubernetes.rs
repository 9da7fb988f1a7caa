//! The chart and its manifests, on a real API server. No kubelet runs, so the test does a kubelet's part itself.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tidegate_compat::{
    Authority, Bucket, Client, Finished, Job, Port, Process, Profile, Provider, Run, in_checkout,
    installed, tidegate, wait_until,
};

use crate::kafka::numbered;

struct ApiServer {
    _processes: [Process; 2],
    ports: [Port; 3],
    folder: TempDir,
}

impl ApiServer {
    fn start() -> Self {
        let (ports, folder, programs) =
            ([(); 3].map(|()| Port::reserve()), TempDir::new().unwrap(), installed("kube"));
        let [api, etcd, etcd_peers] = &ports;
        let spawn = |program: &str, flags: String| {
            Process::spawn(
                Command::new(programs.join(program))
                    .args(flags.split_whitespace())
                    .current_dir(folder.path()),
            )
        };
        fs::write(folder.path().join("tokens"), "test,test,test,system:masters\n").unwrap();
        fs::copy(Authority::generate().issue("accounts"), folder.path().join("key.pem")).unwrap();
        let processes = [
            spawn(
                "etcd",
                format!(
                    "--listen-client-urls=http://{etcd} --advertise-client-urls=http://{etcd} --listen-peer-urls=http://{etcd_peers} --unsafe-no-fsync"
                ),
            ),
            spawn(
                "kube-apiserver",
                format!(
                    "--etcd-servers=http://{etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={} --cert-dir=. \
                 --endpoint-reconciler-type=none --token-auth-file=tokens --disable-admission-plugins=ServiceAccount \
                 --service-account-issuer=test --service-account-key-file=key.pem --service-account-signing-key-file=key.pem \
                 --service-cluster-ip-range=10.96.0.0/24 --feature-gates=PodTopologyLabelsAdmission=true",
                    api.number
                ),
            ),
        ];
        let server = Self { _processes: processes, ports, folder };
        wait_until("the API server", || server.kubectl("get --raw /readyz", "").status.success());
        server
    }

    fn helm(&self, line: &str) -> Finished {
        let mut helm = Command::new(installed("helm"));
        helm.args([
            &format!("--kube-apiserver=https://{}", self.ports[0]),
            "--kube-token=test",
            "--kube-insecure-skip-tls-verify",
        ]);
        helm.env("HOME", self.folder.path())
            .current_dir(in_checkout("deploy"))
            .args(line.split_whitespace())
            .run()
    }

    fn kubectl(&self, line: &str, input: &str) -> Finished {
        let mut kubectl = Command::new(installed("kube").join("kubectl"));
        kubectl.args([
            &format!("--server=https://{}", self.ports[0]),
            "--token=test",
            "--insecure-skip-tls-verify",
        ]);
        kubectl
            .env("HOME", self.folder.path())
            .current_dir(in_checkout("deploy/overlays"))
            .args(line.split(' '))
            .run_with_input(input)
    }
}

#[test]
fn the_manifests_pass_the_restricted_level_and_start_a_working_cluster() {
    let server = ApiServer::start();
    for overlay in ["single", "three", "external", "io-uring"] {
        let kubectl = |line: &str, input: &str| {
            server.kubectl(&format!("--namespace={overlay} {line}"), input)
        };
        kubectl(&format!("create namespace {overlay}"), "").succeeds();
        kubectl(
            &format!("label namespace {overlay} pod-security.kubernetes.io/enforce=restricted"),
            "",
        )
        .succeeds();
        kubectl(&format!("apply --kustomize {overlay}"), "").succeeds();
        let set = kubectl("get statefulset tidegate -o json", "").json()["spec"].take();
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "tidegate-0"}, "spec": set["template"]["spec"]});
        pod["spec"]["volumes"].as_array_mut().unwrap().push(
            json!({"name": "data", "persistentVolumeClaim": {"claimName": "data-tidegate-0"}}),
        );
        kubectl("create --dry-run=server -f -", &pod.to_string()).succeeds();
        pod["spec"]["securityContext"]["runAsUser"] = 0.into();
        kubectl("create --dry-run=server -f -", &pod.to_string())
            .fails_with("violates PodSecurity");

        let apart = &pod["spec"]["affinity"]["podAntiAffinity"];
        let on_own_node =
            json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": brokers()}]);
        assert_eq!(apart["requiredDuringSchedulingIgnoredDuringExecution"], on_own_node);
        assert_eq!(set["selector"], brokers());
        check_policies(overlay, &kubectl("get networkpolicies -o json", "").json()["items"], &set);

        let config =
            kubectl("get configmaps -l app.kubernetes.io/name=tidegate -o json", "").json();
        run_pods(overlay, &set, config["items"][0]["data"]["tidegate.toml"].as_str().unwrap());
    }
}

#[test]
fn the_chart_keeps_its_secrets_through_an_upgrade_and_starts_a_working_cluster() {
    let (server, bucket) = (ApiServer::start(), Bucket::start());
    let provider = Provider::start(&["shop"], std::time::Duration::from_secs(60));
    let get = |what: &str| server.kubectl(&format!("get {what} -o json"), "").json();
    let create = |object: Value| server.kubectl("create -f -", &object.to_string()).succeeds();
    // The node comes first, because the server looks it up in a cache that lags.
    let zone = json!({"topology.kubernetes.io/zone": "zone-0"});
    create(
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node", "labels": zone}}),
    );
    server.helm("install tidegate chart --set replicas=2").fails_with("replicas");
    server.helm("install tidegate chart --set remoteStorage.ulr=s3://a").fails_with("ulr");
    server
        .helm("install tidegate chart --set remoteStorage.url=s3://a")
        .fails_with("ambientCredentials");
    let azure =
        "template t chart --set remoteStorage.url=az://a,remoteStorage.ambientCredentials=true";
    server.helm(azure).fails_with("azureAccount");
    let rendered =
        server.helm(&format!("{azure},remoteStorage.azureAccount=shop,podLabels.use=it"));
    let rendered = rendered.succeeds();
    assert!(rendered.contains(r#"value: "shop""#) && rendered.contains(r#""use": "it""#));
    server.helm(r"template t chart --set settings.broker\.rack=a").fails_with("extraEnv");
    server.helm("install tidegate chart --set tracing.sampleRatio=0.1").succeeds();
    let secrets = || {
        ["tidegate-credentials", "tidegate-tls"]
            .map(|name| get(&format!("secret {name}"))["data"].take())
    };
    let first = secrets();
    server.helm("upgrade tidegate chart --set replicas=4").succeeds();
    assert_eq!(secrets(), first);

    for (kind, plural) in [("PodMonitor", "podmonitors"), ("PrometheusRule", "prometheusrules")] {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
        let spec = json!({"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
        let metadata = json!({"name": format!("{plural}.monitoring.coreos.com")});
        create(
            json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec}),
        );
    }
    server.kubectl("wait --for=condition=established crd --all", "").succeeds();
    let collector = format!("http://{}", tidegate_compat::Port::reserve());
    let values = [
        "external.domain=kafka.example.com,monitoring.enabled=true,autoBalance=true",
        &format!("tracing.endpoint={collector}"),
        &format!(
            "remoteStorage.url=s3://records,remoteStorage.endpoint=http://{},remoteStorage.existingSecret=keys",
            bucket.port
        ),
        &format!("oauth.issuer={},oauth.audience=urn:kafka", provider.issuer()),
        r"settings.log\.segment\.bytes=100000000",
    ];
    server
        .helm(&format!("upgrade tidegate chart --reset-values --set {}", values.join(",")))
        .succeeds();
    let [credentials, tls] = secrets();
    assert!(
        credentials == first[0]
            && tls["ca.crt"] == first[1]["ca.crt"]
            && tls["tls.crt"] != first[1]["tls.crt"]
    );
    assert!(get("prometheusrule tidegate")["spec"]["groups"][0]["rules"][0]["alert"].is_string());

    // The generated certificate serves a broker, under the generated authority.
    let mut broker = tidegate_compat::Broker::new(&[
        "listener.security.protocol.map=ADMIN:SSL",
        "ssl.keystore.location=tls.crt",
        "ssl.key.location=tls.key",
    ]);
    for name in ["ca.crt", "tls.crt", "tls.key"] {
        broker.write_file(
            name,
            base64::Engine::decode(&base64::prelude::BASE64_STANDARD, tls[name].as_str().unwrap())
                .unwrap(),
        );
    }
    broker.restart();
    broker
        .admin(&[&format!("topic list --tls-ca ca.crt --admin localhost:{}", broker.admin.number)]);

    // A pod learns its zone when it is bound to a node.
    let set = get("statefulset tidegate")["spec"].take();
    let containers = json!([{"name": "tidegate", "image": "tidegate"}]);
    create(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": {"containers": containers}}),
    );
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "pod"}, "target": {"kind": "Node", "name": "node"}});
    server
        .kubectl(
            "create --raw /api/v1/namespaces/default/pods/pod/binding -f -",
            &binding.to_string(),
        )
        .succeeds();
    assert_eq!(get("pod pod")["metadata"]["labels"], zone);

    let (monitor, container) =
        (get("podmonitor tidegate")["spec"].take(), &set["template"]["spec"]["containers"][0]);
    assert_eq!(monitor["selector"], set["selector"]);
    let mut ports = container["ports"].as_array().unwrap().iter();
    assert!(ports.any(|it| it["name"] == monitor["podMetricsEndpoints"][0]["port"]));
    let endpoint = json!({"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": collector});
    assert!(container["env"].as_array().unwrap().contains(&endpoint));
    let config = get("configmap tidegate")["data"]["tidegate.toml"].take();
    let config = config.as_str().unwrap();
    for (key, value) in [
        ("balance.auto.enable", "true"),
        ("remote.storage.url", "s3://records"),
        ("sasl.oauthbearer.expected.audience", "urn:kafka"),
    ] {
        assert!(config.lines().any(|it| it.contains(key) && it.contains(value)), "{config}");
    }

    check_policies("external", &get("networkpolicies")["items"], &set);
    let pods = run_pods("default", &set, config);
    pods.admin("topic alter orders --config remote.storage.enable=true").succeeds();
    wait_until("the topic to reach the store", || {
        pods.admin("remote list").succeeds().contains("orders")
    });
    let outside = Job::new(Client::FranzGo, &format!("{}.1:9094", pods.subnet), "orders");
    let outside = outside.tls(&pods.certificate.certificate(), None).oauth(&provider, "shop");
    assert_eq!(outside.produce(numbered(2..3)), [(0, 2)]);
}

fn brokers() -> Value {
    json!({"matchLabels": {"app.kubernetes.io/name": "tidegate"}})
}

/// Every port of the container is open to those whom the manual names, and to nobody else.
fn check_policies(overlay: &str, policies: &Value, set: &Value) {
    let mut callers = BTreeMap::new();
    for policy in policies.as_array().unwrap().iter().map(|policy| &policy["spec"]) {
        assert_eq!(
            [&policy["podSelector"], &policy["policyTypes"]],
            [&brokers(), &json!(["Ingress"])]
        );
        for rule in policy["ingress"].as_array().unwrap() {
            for port in rule["ports"].as_array().unwrap() {
                assert_eq!(callers.insert(port["port"].as_str().unwrap(), &rule["from"]), None);
            }
        }
    }
    let labelled = |label: &str| {
        assert!(manual().contains(&format!("`{label}=true`")));
        let selector =
            json!({"matchExpressions": [{"key": label, "operator": "In", "values": ["true"]}]});
        json!([{"podSelector": selector}, {"namespaceSelector": selector}])
    };
    for port in set["template"]["spec"]["containers"][0]["ports"].as_array().unwrap() {
        let name = port["name"].as_str().unwrap();
        let expected = match name {
            "cluster" => json!([{"podSelector": brokers()}]),
            "kafka" => labelled("tidegate-client"),
            "external" if overlay == "external" => Value::Null,
            _ => labelled(&format!("tidegate-{name}")),
        };
        assert_eq!(callers.remove(name), Some(&expected), "{name}");
    }
    assert!(callers.is_empty(), "{callers:?}");
}

fn manual() -> String {
    fs::read_to_string(in_checkout("docs/kubernetes.md")).unwrap()
}

const LOGIN: &str = "--user admin --password from-admin-password";

struct Pods {
    _processes: Vec<(Process, TempDir)>,
    subnet: String,
    certificate: Authority,
}

impl Pods {
    fn run(&self, line: &str, flags: &str) -> Finished {
        let mut command = tidegate();
        command.args(line.split(' ')).args(flags.split_whitespace());
        command.env("TIDEGATE_ADMIN", format!("{}.1:9644", self.subnet));
        command.env("TIDEGATE_BOOTSTRAP", format!("{}.1:9092", self.subnet));
        command.run_with_input("secret\n")
    }

    fn tls_flags(&self) -> String {
        format!("--tls-ca {}", self.certificate.certificate().display())
    }

    fn admin(&self, line: &str) -> Finished {
        self.run(line, &format!("{} {LOGIN}", self.tls_flags()))
    }
}

/// Each pod gets a loopback address in place of its DNS names, and a folder as its root. The user
/// `shop` may then use the topic `orders`, which has two records.
fn run_pods(namespace: &str, set: &Value, config: &str) -> Pods {
    let (count, subnet) = (set["replicas"].as_u64().unwrap(), loopback_subnet());
    let addresses: Vec<_> = (1..=count).map(|host| format!("{subnet}.{host}")).collect();
    // The manual's certificate, with the addresses that stand for the names under its wildcard.
    assert!(manual().contains("DNS:*.tidegate-brokers.$NAMESPACE.svc"));
    let hosts: Vec<_> = addresses.iter().map(String::as_str).collect();
    let profile = Profile { hosts: &hosts, is_authority: true, ..Profile::USUAL };
    let certificate = Authority::self_signed("tidegate", profile);
    let (trusted, identity) = (certificate.certificate(), certificate.identity());

    let (spec, empty_host) = (&set["template"]["spec"], Regex::new(r#"("|//):(\d+)"#).unwrap());
    let mut pods = Vec::new();
    for (index, address) in (0..).zip(&addresses) {
        let root = TempDir::new().unwrap();
        let localize = |text: &str| {
            let text = empty_host.replace_all(text, format!("${{1}}{address}:$2")).into_owned();
            let text = ["/etc/", "/var/"].iter().fold(text, |text, path| {
                text.replace(path, &format!("{}{path}", root.path().display()))
            });
            addresses.iter().enumerate().fold(text, |text, (pod, address)| {
                text.replace(&format!("tidegate-{pod}.tidegate-brokers.{namespace}.svc"), address)
                    .replace(&format!("tidegate-{pod}.kafka.example.com"), address)
            })
        };
        let container = &spec["containers"][0];
        for mount in container["volumeMounts"].as_array().unwrap() {
            let folder = localize(mount["mountPath"].as_str().unwrap());
            let folder = Path::new(&folder);
            fs::create_dir_all(folder).unwrap();
            let mut volumes = spec["volumes"].as_array().unwrap().iter();
            let Some(volume) = volumes.find(|it| it["name"] == mount["name"]) else { continue };
            if let Some(secret) = volume["secret"]["secretName"].as_str() {
                assert!(manual().contains(secret), "{secret}");
                for (name, file) in
                    [("tls.crt", &trusted), ("ca.crt", &trusted), ("tls.key", &identity)]
                {
                    fs::copy(file, folder.join(name)).unwrap();
                }
            } else {
                fs::write(folder.join("tidegate.toml"), localize(config)).unwrap();
            }
        }
        let mut command = tidegate();
        command.args(
            container["command"].as_array().unwrap()[1..]
                .iter()
                .map(|word| localize(word.as_str().unwrap())),
        );
        command.envs(
            variables(container, namespace, index)
                .into_iter()
                .map(|(name, value)| (name, localize(&value))),
        );
        pods.push((Process::spawn(&mut command), root));
    }
    for (process, _) in &mut pods {
        wait_until("a pod to be ready", || {
            assert_eq!(process.exit_status(), None, "the broker has ended");
            process.log().contains(r#""message":"ready""#)
        });
        assert!(!process.log().contains("WARN"), "{}", process.log());
    }
    let pods = Pods { _processes: pods, subnet: subnet.clone(), certificate };
    let (tls, login) = (pods.tls_flags(), LOGIN);
    let (run, admin) = (|line, flags| pods.run(line, flags), |line| pods.admin(line));
    admin("topic create orders").succeeds();
    assert_eq!(admin("cluster describe -o json").json()["brokers"][0]["rack"], "zone-0");
    for (line, flags) in [
        ("topic list", &*tls),
        ("topic list", login),
        ("produce orders", &tls),
        ("produce orders", login),
    ] {
        assert!(!run(line, flags).status.success(), "{line} {flags}");
    }
    let topic = admin("topic describe orders -o json").json();
    assert_eq!(topic["partitions"][0]["replicas"].as_array().unwrap().len() as u64, count);

    admin("user set shop --password-file -").succeeds();
    run("produce orders --user shop --password secret", &tls).fails_with("AUTHORIZATION_FAILED");
    admin("acl create --principal User:shop --operation read,write --topic orders").succeeds();
    let job = Job::new(Client::FranzGo, &format!("{subnet}.1:9092"), "orders");
    let job = job.tls(&trusted, None).sasl("SCRAM-SHA-512", "shop", "secret");
    assert_eq!(job.produce(numbered(0..2)), [(0, 0), (0, 1)]);
    pods
}

fn loopback_subnet() -> String {
    format!("127.{}.{}", fastrand::u8(1..), fastrand::u8(..))
}

#[test]
fn the_compose_file_builds_its_image_once_and_its_settings_start_a_cluster() {
    let text = fs::read_to_string(in_checkout("deploy/compose.yaml")).unwrap();
    let file: Value = serde_saphyr::from_str(&text).unwrap();
    let (services, subnet) = (file["services"].as_object().unwrap(), loopback_subnet());
    let (builders, others): (Vec<_>, Vec<_>) =
        services.values().partition(|it| it["build"].is_object());
    assert_eq!(builders.len(), 1);
    assert!(others.iter().all(|service| service["pull_policy"] == "never"));

    let (folder, default) = (TempDir::new().unwrap(), Regex::new(r"\$\{\w+:-(.*)\}").unwrap());
    let start = |(host, service): (u8, &Value)| {
        // On loopback the brokers would start without it, and in their containers they would not.
        assert!(service["environment"]["TIDEGATE_CLUSTER_SECRET"].is_string());
        let mut command = tidegate();
        command.args(["serve", "--metrics-listen", &format!("{subnet}.{host}:9464"), "--data-dir"]);
        for (name, value) in service["environment"].as_object().unwrap() {
            let value =
                value.as_str().map_or(value.to_string(), |text| default.replace(text, "$1").into());
            let value = (1..).zip(services.keys()).fold(value, |value, (peer, name)| {
                value.replace(&format!("@{name}:"), &format!("@{subnet}.{peer}:"))
            });
            command.env(name, value.replace("0.0.0.0", &format!("{subnet}.{host}")));
        }
        Process::spawn(command.arg(folder.path().join(host.to_string())))
    };
    let mut brokers: Vec<_> = (1..).zip(services.values()).map(start).collect();
    for broker in &mut brokers {
        wait_until("a broker to be ready", || {
            assert_eq!(broker.exit_status(), None, "the broker has ended");
            broker.log().contains(" ready ")
        });
    }
    let create = ["topic", "create", "orders", "--admin", &format!("{subnet}.1:9644")];
    tidegate().args(create).run().succeeds();
}

/// As in Kubernetes, `$(NAME)` stands for an earlier variable only.
fn variables(container: &Value, namespace: &str, index: u64) -> BTreeMap<String, String> {
    let mut known = BTreeMap::<String, String>::new();
    for variable in container["env"].as_array().unwrap() {
        let from = &variable["valueFrom"];
        let value = match (
            variable["value"].as_str(),
            from["fieldRef"]["fieldPath"].as_str(),
            from["secretKeyRef"]["key"].as_str(),
        ) {
            (Some(text), _, _) => known.iter().fold(text.to_owned(), |text, (name, value)| {
                text.replace(&format!("$({name})"), value)
            }),
            (_, Some("metadata.name"), _) => format!("tidegate-{index}"),
            (_, Some("metadata.namespace"), _) => namespace.into(),
            (_, Some("metadata.labels['apps.kubernetes.io/pod-index']"), _) => index.to_string(),
            (_, Some("metadata.labels['topology.kubernetes.io/zone']"), _) => {
                format!("zone-{index}")
            }
            (_, _, Some("access-key")) => Bucket::KEYS[0].into(),
            (_, _, Some("secret-key")) => Bucket::KEYS[1].into(),
            (_, _, Some(key)) => format!("from-{key}"),
            _ if from["configMapKeyRef"]["optional"] == true => continue,
            _ => panic!("{variable} has no value"),
        };
        assert!(!value.contains("$("), "{variable} refers to a later variable");
        known.insert(variable["name"].as_str().unwrap().into(), value);
    }
    known
}
