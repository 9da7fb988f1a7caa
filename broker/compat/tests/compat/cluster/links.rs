//! Relays between brokers, so that a test can cut the network with no privileges.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use tidegate_compat::{Cluster, relay};

/// For each broker, whether each other one's answers and its own calls to it are held up.
pub struct Links(Vec<Vec<Arc<AtomicBool>>>);

impl Links {
    /// Gives each broker its own addresses for the others. The cluster must not be running yet.
    pub fn install(cluster: &mut Cluster) -> Self {
        let real: Vec<_> = cluster.iter().map(|broker| broker.peers.to_string()).collect();
        let links = cluster.iter_mut().enumerate().map(|(from, broker)| {
            let cuts: Vec<Arc<AtomicBool>> = real.iter().map(|_| Arc::default()).collect();
            let address = |to: usize| {
                if to == from { real[to].clone() } else { link(real[to].clone(), cuts[to].clone()) }
            };
            let voters: Vec<_> =
                (0..real.len()).map(|to| format!("{}@{}", to + 1, address(to))).collect();
            broker.arguments.retain(|argument| !argument.starts_with("--voters"));
            broker.arguments.push(format!("--voters={}", voters.join(",")));
            cuts
        });
        Self(links.collect())
    }

    pub fn cut(&self, from: usize, to: usize) {
        self.0[from][to].store(true, Ordering::Relaxed);
    }

    pub fn heal(&self) {
        self.0.iter().flatten().for_each(|cut| cut.store(false, Ordering::Relaxed));
    }
}

/// As in a real partition, bytes are held and not lost, and arrive late once it ends.
fn link(target: String, is_cut: Arc<AtomicBool>) -> String {
    relay(target, move |_| {
        while is_cut.load(Ordering::Relaxed) {
            thread::sleep(Duration::from_millis(20));
        }
    })
}
