//! The manifests, on a real API server. No kubelet runs, so the test does a kubelet's part itself.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use tidegate_compat::{
    Authority, Client, Finished, Job, Port, Process, Run, in_checkout, installed, tidegate,
    wait_until,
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
                 --service-cluster-ip-range=10.96.0.0/24",
                    api.number
                ),
            ),
        ];
        let server = Self { _processes: processes, ports, folder };
        wait_until("the API server", || server.kubectl("get --raw /readyz", "").status.success());
        server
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

        let config =
            kubectl("get configmaps -l app.kubernetes.io/name=tidegate -o json", "").json();
        run_pods(overlay, &set, config["items"][0]["data"]["tidegate.toml"].as_str().unwrap());
    }
}

/// Each pod gets a loopback address in place of its DNS names, and a folder as its root.
fn run_pods(namespace: &str, set: &Value, config: &str) {
    let (authority, subnet) =
        (Authority::generate(), format!("127.{}.{}", fastrand::u8(1..), fastrand::u8(..)));
    let count = set["replicas"].as_u64().unwrap();
    let mut pods = Vec::new();
    for index in 0..count {
        let root = TempDir::new().unwrap();
        let localize = |text: &str| {
            let text = text.replace("0.0.0.0", &format!("{subnet}.{}", index + 1));
            let text = ["/etc/", "/var/"].iter().fold(text, |text, path| {
                text.replace(path, &format!("{}{path}", root.path().display()))
            });
            (0..count).fold(text, |text, pod| {
                text.replace(
                    &format!("tidegate-{pod}.tidegate-brokers.{namespace}.svc"),
                    &format!("{subnet}.{}", pod + 1),
                )
            })
        };
        let certificate = fs::read_to_string(authority.issue("broker")).unwrap();
        for (path, content) in [
            ("/etc/tidegate/tidegate.toml", &localize(config)),
            ("/etc/tidegate-tls/tls.crt", &certificate),
            ("/etc/tidegate-tls/tls.key", &certificate),
        ] {
            fs::create_dir_all(Path::new(&localize(path)).parent().unwrap()).unwrap();
            fs::write(localize(path), content).unwrap();
        }
        let container = &set["template"]["spec"]["containers"][0];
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
    let admin =
        |line: &str| tidegate().args(line.split(' ')).arg(format!("--admin={subnet}.1:9644")).run();
    admin("topic create orders").fails_with("user");
    admin("topic create orders --user admin --password from-admin-password").succeeds();
    let topic =
        admin("topic describe orders -o json --user admin --password from-admin-password").json();
    assert_eq!(topic["partitions"][0]["replicas"].as_array().unwrap().len() as u64, count);
    assert_eq!(
        Job::new(Client::FranzGo, &format!("{subnet}.1:9092"), "orders").produce(numbered(0..2)),
        [(0, 0), (0, 1)]
    );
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
            (_, _, Some(key)) => format!("from-{key}"),
            _ if from["configMapKeyRef"]["optional"] == true => continue,
            _ => panic!("{variable} has no value"),
        };
        assert!(!value.contains("$("), "{variable} refers to a later variable");
        known.insert(variable["name"].as_str().unwrap().into(), value);
    }
    known
}
