//! The two server-side assignors, `uniform` and `range`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use tidegate_protocol::TopicId;

use super::Partition;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Assignor {
    /// Spreads partitions evenly, and moves as few as it can.
    #[default]
    Uniform,
    /// Gives a member the same partition numbers in all topics that have the same partition count
    /// and the same subscribers, and moves as few as it can.
    Range,
}

/// A member, as an assignor sees it.
pub(super) struct Subscriber<'a> {
    /// The key by which `range` sorts members that hold equally many partitions. It is the
    /// instance id if there is one.
    pub rank: &'a str,
    pub topics: BTreeSet<TopicId>,
    pub current: &'a BTreeSet<Partition>,
}

impl Assignor {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// Each member's share of the topics, which are given with their partition counts.
    pub fn assign(
        self,
        members: &[Subscriber<'_>],
        topics: &BTreeMap<TopicId, i32>,
    ) -> Vec<BTreeSet<Partition>> {
        match self {
            Self::Uniform => uniform(members, topics),
            Self::Range => range(members, topics),
        }
    }
}

fn range(members: &[Subscriber<'_>], topics: &BTreeMap<TopicId, i32>) -> Vec<BTreeSet<Partition>> {
    let mut ranked: Vec<usize> = (0..members.len()).collect();
    ranked.sort_by_key(|&member| members[member].rank);
    let mut alike = BTreeMap::<_, Vec<TopicId>>::new();
    for (&topic, &count) in topics {
        let subscribers = ranked.iter().filter(|&&member| members[member].topics.contains(&topic));
        alike.entry((count, subscribers.copied().collect::<Vec<_>>())).or_default().push(topic);
    }
    let mut shares = vec![BTreeSet::new(); members.len()];
    for ((count, subscribers), topics) in alike {
        let mut free: BTreeSet<i32> = (0..count).collect();
        let held = subscribers.iter().map(|&member| {
            let of_topic = |&topic| members[member].current.range((topic, 0)..(topic, count));
            let indexes = topics.iter().flat_map(of_topic).map(|partition| partition.1);
            indexes.filter(|index| free.remove(index)).collect()
        });
        let mut held: Vec<BTreeSet<i32>> = held.collect();
        even_out(&mut held, free, count as usize);
        for (member, indexes) in subscribers.into_iter().zip(held) {
            let of_topic = |&topic| indexes.iter().map(move |&index| (topic, index));
            shares[member].extend(topics.iter().flat_map(of_topic));
        }
    }
    shares
}

/// Shares out `count` partition numbers evenly, and takes as few as it can from their holders.
fn even_out(held: &mut [BTreeSet<i32>], mut free: BTreeSet<i32>, count: usize) {
    let members = held.len();
    let mut fullest_first: Vec<_> = held.iter_mut().collect();
    fullest_first.sort_by_key(|indexes| Reverse(indexes.len()));
    let quota = |place: usize| count / members + usize::from(place < count % members);
    for (place, indexes) in fullest_first.iter_mut().enumerate() {
        while indexes.len() > quota(place) {
            free.extend(indexes.pop_last());
        }
    }
    for (place, indexes) in fullest_first.into_iter().enumerate() {
        let missing = quota(place) - indexes.len();
        indexes.extend((0..missing).filter_map(|_| free.pop_first()));
    }
}

/// Each member's partitions, with an index of the members by how many they have.
struct Loads {
    shares: Vec<BTreeSet<Partition>>,
    by_size: BTreeSet<(usize, usize)>,
}

impl Loads {
    fn change(&mut self, member: usize, change: impl FnOnce(&mut BTreeSet<Partition>) -> bool) {
        self.by_size.remove(&(self.shares[member].len(), member));
        change(&mut self.shares[member]);
        self.by_size.insert((self.shares[member].len(), member));
    }

    /// Finds the least loaded member that can take one of `donor`'s partitions without ending up
    /// with more than `donor`. Returns that member and the partition.
    fn recipient(&self, donor: usize, members: &[Subscriber<'_>]) -> Option<(usize, Partition)> {
        let share = &self.shares[donor];
        let mut lighter = self.by_size.iter().take_while(|(size, _)| size + 1 < share.len());
        lighter.find_map(|&(_, recipient)| {
            Some((recipient, last_of(share, &members[recipient].topics)?))
        })
    }
}

/// The last partition of `share` that is in one of `topics`. The search skips whole topics in both
/// sets, so its cost does not grow with the number of partitions.
fn last_of(share: &BTreeSet<Partition>, topics: &BTreeSet<TopicId>) -> Option<Partition> {
    let mut last = *share.last()?;
    loop {
        let topic = *topics.range(..=last.0).next_back()?;
        if topic == last.0 {
            return Some(last);
        }
        last = *share.range(..=(topic, i32::MAX)).next_back()?;
    }
}

fn uniform(
    members: &[Subscriber<'_>],
    topics: &BTreeMap<TopicId, i32>,
) -> Vec<BTreeSet<Partition>> {
    let mut taken = HashSet::new();
    let keep = |member: &Subscriber<'_>| {
        let is_valid = |(topic, index): &Partition| {
            member.topics.contains(topic) && topics.get(topic).is_some_and(|count| index < count)
        };
        member
            .current
            .iter()
            .copied()
            .filter(|partition| is_valid(partition) && taken.insert(*partition))
            .collect()
    };
    let shares: Vec<BTreeSet<Partition>> = members.iter().map(keep).collect();
    let mut loads = Loads { by_size: shares.iter().map(BTreeSet::len).zip(0..).collect(), shares };

    let all =
        topics.iter().flat_map(|(&topic, &count)| (0..count).map(move |index| (topic, index)));
    for partition in all.filter(|partition| !taken.contains(partition)) {
        if let Some(&(_, lightest)) =
            loads.by_size.iter().find(|&&(_, member)| members[member].topics.contains(&partition.0))
        {
            loads.change(lightest, |share| share.insert(partition));
        }
    }

    // The most loaded member gives first, so that no member gives up a partition and later needs
    // one back.
    let mut has_moved = true;
    while std::mem::take(&mut has_moved) {
        let mut donors = loads.by_size.clone();
        while let Some((_, donor)) = donors.pop_last() {
            if let Some((recipient, partition)) = loads.recipient(donor, members) {
                loads.change(donor, |share| share.remove(&partition));
                loads.change(recipient, |share| share.insert(partition));
                donors.insert((loads.shares[donor].len(), donor));
                has_moved = true;
            }
        }
    }
    loads.shares
}
