//! Plans the moves that even out a cluster.
//!
//! It first takes replicas off brokers that are gone, and out of racks that they share. It then makes
//! the move that helps most, again and again, until the brokers are even enough. Last it evens out the
//! preferred leaders, which moves no data.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tidegate_protocol::{NodeId, TopicId};

use crate::{Image, PartitionId};

/// A broker's bytes may be this far from its share.
const TOLERANCE: f64 = 0.1;
/// One move evens out a difference of two replicas. This leaves room for shares that are not whole.
const UNEVEN_REPLICAS: f64 = 1.5;
/// With less than this on a broker, bytes hardly count.
const LEAST_SCALE_BYTES: f64 = (1 << 20) as f64;
/// Among equal moves, this favours one that spreads its topic.
const SPREAD_WEIGHT: f64 = 1e-12;

#[derive(Clone, Debug, Default)]
pub struct Loads {
    /// The size of each partition's largest replica.
    pub sizes: BTreeMap<PartitionId, u64>,
    /// For each broker that has answered, the bytes that its logs take or could take.
    pub capacities: BTreeMap<NodeId, u64>,
    /// For the same brokers, the bytes that may be copied to them.
    pub rooms: BTreeMap<NodeId, u64>,
    /// The brokers whose replicas must move. So must those of a draining one.
    pub gone: BTreeSet<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub partition: PartitionId,
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
    /// What must be copied.
    pub bytes: u64,
}

/// What a broker holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub replicas: u32,
    pub preferred_leaders: u32,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub moves: Vec<Move>,
    /// Before and after. Moves that are under way count as done.
    pub brokers: BTreeMap<NodeId, [Holding; 2]>,
    pub rooms: BTreeMap<NodeId, u64>,
}

struct Placed {
    id: PartitionId,
    replicas: Vec<NodeId>,
    bytes: u64,
}

/// A broker that takes replicas.
#[derive(Default)]
struct Usable {
    /// Its share of the replicas and of the bytes.
    shares: [f64; 2],
    /// A replica that leaves adds nothing to this, because it goes only after the new ones have come.
    room_bytes: u64,
    /// The partitions that may leave it.
    movable: BTreeSet<usize>,
}

struct Planner<'a> {
    image: &'a Image,
    partitions: Vec<Placed>,
    holdings: BTreeMap<NodeId, Holding>,
    usable: BTreeMap<NodeId, Usable>,
    by_topic: HashMap<(TopicId, NodeId), i32>,
    mean_replicas: f64,
    scale_bytes: f64,
}

pub fn plan(image: &Image, loads: &Loads) -> Plan {
    let takes_replicas =
        |id: &NodeId| image.brokers.get(id).is_some_and(|it| it.is_active() && !it.draining);
    let must_empty = |id: &NodeId| {
        loads.gone.contains(id) || image.brokers.get(id).is_some_and(|it| it.draining)
    };
    let capacities: BTreeMap<_, _> =
        loads.capacities.iter().filter(|(id, _)| takes_replicas(id)).collect();
    let mut planner = Planner {
        image,
        partitions: Vec::new(),
        holdings: image.brokers.keys().map(|&id| (id, Holding::default())).collect(),
        usable: capacities
            .keys()
            .map(|&&id| (id, Usable { room_bytes: loads.rooms[&id], ..Default::default() }))
            .collect(),
        by_topic: HashMap::new(),
        mean_replicas: 1.0,
        scale_bytes: LEAST_SCALE_BYTES,
    };
    let mut movable = Vec::new();
    for (place, (_, id, state)) in image.partitions().enumerate() {
        let bytes = loads.sizes.get(&id).copied().unwrap_or(0);
        planner.partitions.push(Placed { id, replicas: state.target_replicas(), bytes });
        state.incoming().into_iter().for_each(|broker| planner.take_room(broker, bytes));
        let is_sound = |it: &NodeId| {
            state.isr.contains(it) && planner.usable.contains_key(it) || must_empty(it)
        };
        if state.leader.is_set() && !state.is_reassigning() && state.replicas.iter().all(is_sound) {
            movable.push(place);
        }
        planner.count(place, 1, movable.last() == Some(&place));
    }
    let (before, originals) = (
        planner.holdings.clone(),
        Vec::from_iter(planner.partitions.iter().map(|it| it.replicas.clone())),
    );

    let counted = || {
        before
            .iter()
            .filter(|(id, _)| capacities.contains_key(id) || must_empty(id))
            .map(|(_, it)| it)
    };
    let (bytes, brokers) =
        (counted().map(|it| it.bytes as f64).sum::<f64>(), capacities.len().max(1) as f64);
    let replicas = counted().map(|it| f64::from(it.replicas)).sum::<f64>();
    // Disks that are nearly alike count as equal, or other files on them would make replicas move.
    let largest = capacities.values().map(|&&it| it as f64).fold(1.0, f64::max);
    let weight = |id: &NodeId| match *capacities[id] as f64 / largest {
        part if part > 1.0 - TOLERANCE => 1.0,
        part => part,
    };
    let weights = capacities.keys().map(|id| weight(id)).sum::<f64>().max(f64::MIN_POSITIVE);
    for (id, usable) in &mut planner.usable {
        usable.shares = [replicas, bytes].map(|total| total * weight(id) / weights);
    }
    planner.mean_replicas = (replicas / brokers).max(1.0);
    planner.scale_bytes = (bytes / brokers).max(LEAST_SCALE_BYTES);

    movable.iter().for_each(|&place| planner.make_safe(place));
    while planner.make_best_move() {}
    while movable.iter().filter(|&&place| planner.pass_on_leadership(place)).count() > 0 {}

    let changed =
        planner.partitions.iter().zip(originals).filter(|(it, from)| it.replicas != *from);
    let moves = changed.map(|(it, from)| {
        let copies = it.replicas.iter().filter(|id| !from.contains(id)).count() as u64;
        Move { partition: it.id, from, to: it.replicas.clone(), bytes: it.bytes * copies }
    });
    let brokers = before.iter().map(|(id, &was)| (*id, [was, planner.holdings[id]])).collect();
    Plan { moves: moves.collect(), brokers, rooms: loads.rooms.clone() }
}

impl Planner<'_> {
    /// Adds the partition to its brokers' figures, or with a `sign` of -1 takes it out.
    fn count(&mut self, place: usize, sign: i32, is_movable: bool) {
        let Placed { id, replicas, bytes } = &self.partitions[place];
        for broker in replicas {
            let holding = self.holdings.entry(*broker).or_default();
            holding.replicas = holding.replicas.wrapping_add_signed(sign);
            holding.preferred_leaders = holding
                .preferred_leaders
                .wrapping_add_signed(sign * i32::from(*broker == replicas[0]));
            holding.bytes = holding.bytes.wrapping_add_signed(i64::from(sign) * *bytes as i64);
            *self.by_topic.entry((id.topic, *broker)).or_default() += sign;
            if let Some(Usable { movable: held, .. }) =
                self.usable.get_mut(broker).filter(|_| is_movable)
            {
                if sign > 0 {
                    held.insert(place)
                } else {
                    held.remove(&place)
                };
            }
        }
    }

    fn edit(&mut self, place: usize, edit: impl FnOnce(&mut [NodeId])) {
        self.count(place, -1, true);
        edit(&mut self.partitions[place].replicas);
        self.count(place, 1, true);
    }

    fn take_room(&mut self, broker: NodeId, bytes: u64) {
        if let Some(Usable { room_bytes, .. }) = self.usable.get_mut(&broker) {
            *room_bytes = room_bytes.saturating_sub(bytes);
        }
    }

    fn replace(&mut self, place: usize, from: NodeId, to: NodeId) {
        self.take_room(to, self.partitions[place].bytes);
        self.edit(place, |replicas| {
            replicas.iter_mut().filter(|id| **id == from).for_each(|id| *id = to)
        });
    }

    /// How far the broker is above its share of the replicas and of the bytes, as parts of the means.
    fn excess(&self, broker: NodeId) -> [f64; 2] {
        let Holding { replicas, bytes, .. } = self.holdings[&broker];
        let shares = self.usable[&broker].shares;
        [
            (f64::from(replicas) - shares[0]) / self.mean_replicas,
            (bytes as f64 - shares[1]) / self.scale_bytes,
        ]
    }

    /// Whether the broker lacks the partition, and has room for it.
    fn can_take(&self, broker: NodeId, place: usize) -> bool {
        let Placed { replicas, bytes, .. } = &self.partitions[place];
        !replicas.contains(&broker) && *bytes <= self.usable[&broker].room_bytes
    }

    /// By how much the sum of the squared excesses rises if the broker gains or loses the partition.
    fn cost(&self, excess: [f64; 2], place: usize, sign: f64) -> f64 {
        let steps = [
            sign / self.mean_replicas,
            sign * self.partitions[place].bytes as f64 / self.scale_bytes,
        ];
        excess.iter().zip(steps).map(|(excess, step)| step * (2.0 * excess + step)).sum()
    }

    /// How many of the partition's replicas would share a rack with one on `broker`, in place of `from`.
    fn rack_mates(&self, place: usize, from: NodeId, broker: NodeId) -> usize {
        let rack = |id: &NodeId| self.image.brokers.get(id)?.registration.rack.as_ref();
        let others = self.partitions[place].replicas.iter().filter(|&&id| id != from);
        rack(&broker).map_or(0, |own| others.filter(|id| rack(id) == Some(own)).count())
    }

    fn make_safe(&mut self, place: usize) {
        for from in self.partitions[place].replicas.clone() {
            let free = self.usable.keys().filter(|&&id| self.can_take(id, place));
            let rated = free.map(|&to| {
                ((self.rack_mates(place, from, to), self.cost(self.excess(to), place, 1.0)), to)
            });
            let best = rated
                .min_by(|(one, _), (other, _)| one.0.cmp(&other.0).then(one.1.total_cmp(&other.1)));
            if let Some(((mates, _), to)) = best
                && (!self.usable.contains_key(&from) || mates < self.rack_mates(place, from, from))
            {
                self.replace(place, from, to);
            }
        }
    }

    /// Returns whether there was one to make. Each lowers the sum of the squares, so they run out.
    fn make_best_move(&mut self) -> bool {
        let brokers: Vec<_> = self.usable.keys().map(|&id| (id, self.excess(id))).collect();
        let mut pairs: Vec<_> =
            brokers.iter().flat_map(|from| brokers.iter().map(move |to| (*from, *to))).collect();
        pairs.retain(|((_, above), (_, below))| {
            (above[0] - below[0]) * self.mean_replicas > UNEVEN_REPLICAS
                // Racks can keep two brokers far from their shares, however even the two are.
                || above[1].max(-below[1]).min(above[1] - below[1]) > TOLERANCE
        });
        let gap = |((_, above), (_, below)): &((_, [f64; 2]), (_, [f64; 2]))| {
            (above[0] - below[0]).max(above[1] - below[1])
        };
        pairs.sort_by(|one, other| gap(other).total_cmp(&gap(one)));
        let best = pairs.into_iter().find_map(|((from, above), (to, below))| {
            let held = self.usable[&from].movable.iter().copied();
            let rated = held
                .map(|place| (self.cost(above, place, -1.0) + self.cost(below, place, 1.0), place));
            let helpful = rated.filter(|&(cost, place)| {
                cost < -SPREAD_WEIGHT
                    && self.can_take(to, place)
                    && self.rack_mates(place, from, to) <= self.rack_mates(place, from, from)
            });
            let of_topic = |place: usize, broker| {
                f64::from(
                    self.by_topic
                        .get(&(self.partitions[place].id.topic, broker))
                        .copied()
                        .unwrap_or(0),
                )
            };
            let spread = helpful.map(|(cost, place)| {
                (cost + SPREAD_WEIGHT * (of_topic(place, to) - of_topic(place, from)), place)
            });
            Some((spread.min_by(|one, other| one.0.total_cmp(&other.0))?.1, from, to))
        });
        best.map(|(place, from, to)| self.replace(place, from, to)).is_some()
    }

    /// Returns whether the partition has another preferred leader now.
    fn pass_on_leadership(&mut self, place: usize) -> bool {
        let (replicas, leads) =
            (&self.partitions[place].replicas, |id: &NodeId| self.holdings[id].preferred_leaders);
        let usable = replicas.iter().enumerate().filter(|(_, id)| self.usable.contains_key(id));
        let heir = usable
            .min_by_key(|(_, id)| leads(id))
            .filter(|(_, id)| leads(id) + 1 < leads(&replicas[0]));
        heir.map(|(index, _)| index)
            .map(|index| self.edit(place, |replicas| replicas.swap(0, index)))
            .is_some()
    }
}
