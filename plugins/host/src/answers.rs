//! Checks what a plugin answered against what it was asked. Each error says what is wrong.

use tidegate_plugin_api::{
    Amendment, Header, Operation, Parameter, Rejection, Replacement, TopicVerdict, Verdict,
};

use crate::log::shorten;
use crate::wit;

const MAX_PARAMETERS: usize = 100;

/// What a filter says about a record besides its verdict.
pub(crate) enum Remark {
    Key(Vec<u8>),
    Unreadable(String),
}

/// The remarks of one call, by the index of their record.
#[derive(Default)]
pub(crate) struct Remarks {
    made: Vec<(u32, Remark)>,
    room_bytes: usize,
}

impl Remarks {
    pub fn with_room(room_bytes: usize) -> Self {
        Self { made: Vec::new(), room_bytes }
    }

    pub fn add(&mut self, index: u32, remark: Remark) -> Result<(), String> {
        if self.made.last().is_some_and(|(last, _)| *last >= index) {
            return Err("its remarks are out of order or repeated".into());
        }
        let size_bytes = size_of::<(u32, Remark)>()
            + match &remark {
                Remark::Key(key) => key.len(),
                Remark::Unreadable(reason) => reason.len(),
            };
        self.room_bytes =
            self.room_bytes.checked_sub(size_bytes).ok_or("its remarks are too large")?;
        self.made.push((index, remark));
        Ok(())
    }
}

pub(crate) fn parameters(answer: Vec<wit::Parameter>) -> Vec<Parameter> {
    let parameter =
        |it: &wit::Parameter| Parameter { name: shorten(&it.name), meaning: shorten(&it.meaning) };
    answer.iter().take(MAX_PARAMETERS).map(parameter).collect()
}

fn one_per_record(answers: usize, records: u32) -> Result<(), String> {
    if answers == records as usize {
        return Ok(());
    }
    Err(format!("{answers} verdicts for {records} records"))
}

pub(crate) fn verdicts(
    answer: wit::Answer,
    remarks: Remarks,
    records: u32,
) -> Result<Vec<Verdict>, String> {
    one_per_record(answer.verdicts.len(), records)?;
    let mut replacements = answer.replacements.into_iter().map(|replacement| {
        let header = |wit::Header { name, value }| Header { name, value };
        let headers = replacement.headers.map(|all| all.into_iter().map(header).collect());
        Verdict::Replace(Box::new(Replacement { key: None, value: replacement.value, headers }))
    });
    let mut verdicts = Vec::with_capacity(answer.verdicts.len());
    for verdict in answer.verdicts {
        verdicts.push(match verdict {
            wit::Verdict::Keep => Verdict::Keep,
            wit::Verdict::Drop => Verdict::Drop,
            wit::Verdict::Replace => replacements.next().ok_or("too few replacements")?,
        });
    }
    for (index, remark) in remarks.made {
        match (verdicts.get_mut(index as usize), remark) {
            (Some(Verdict::Replace(with)), Remark::Key(key)) => with.key = Some(key),
            (Some(verdict @ Verdict::Drop), Remark::Unreadable(reason)) => {
                *verdict = Verdict::Unreadable(reason)
            }
            _ => return Err(format!("its remark on record {index} does not fit the verdict")),
        }
    }
    if replacements.next().is_some() { Err("too many replacements".into()) } else { Ok(verdicts) }
}

pub(crate) fn partitions(
    answer: Vec<i32>,
    records: u32,
    partition_count: u32,
) -> Result<Vec<Option<i32>>, String> {
    one_per_record(answer.len(), records)?;
    let exists = |partition: i32| (-1..i64::from(partition_count)).contains(&partition.into());
    if let Some(wrong) = answer.iter().find(|partition| !exists(**partition)) {
        return Err(format!("partition {wrong} of a topic that has {partition_count}"));
    }
    Ok(answer.into_iter().map(|partition| (partition >= 0).then_some(partition)).collect())
}

/// `first` is the index, in the whole batch, of the first record that the plugin was given.
pub(crate) fn rejections(
    answer: Vec<wit::Rejection>,
    records: u32,
    first: u32,
) -> Result<Vec<Rejection>, String> {
    if !answer.is_sorted_by(|earlier, later| earlier.index < later.index) {
        return Err("its rejections are out of order or repeated".into());
    }
    if let Some(last) = answer.last().filter(|last| last.index >= records) {
        return Err(format!("it rejects record {} of a batch that has {records}", last.index));
    }
    let rejection =
        |it: wit::Rejection| Rejection { index: first + it.index, reason: shorten(&it.reason) };
    Ok(answer.into_iter().map(rejection).collect())
}

pub(crate) fn decision(
    answer: wit::Decision,
    operation: Operation,
) -> Result<TopicVerdict, String> {
    let wit::Amendment { partitions, replication_factor, configs } = match answer {
        wit::Decision::Allow => return Ok(TopicVerdict::Allow),
        wit::Decision::Deny(reason) => return Ok(TopicVerdict::Deny(shorten(&reason))),
        wit::Decision::Amend(amendment) => amendment,
    };
    let fits =
        |count: Option<u32>, most: u32| count.is_none_or(|count| (1..=most).contains(&count));
    match operation {
        Operation::Delete => Err("it amends a delete".into()),
        Operation::AlterConfig | Operation::AddPartitions
            if partitions.or(replication_factor).is_some() =>
        {
            Err("it amends the partitions or replicas of a topic that exists".into())
        }
        _ if !fits(partitions, i32::MAX as u32) || !fits(replication_factor, i16::MAX as u32) => {
            Err("it amends the partitions or replicas to a number out of range".into())
        }
        _ => {
            let configs = configs.into_iter().collect();
            Ok(TopicVerdict::Amend(Amendment { partitions, replication_factor, configs }))
        }
    }
}

#[test]
fn a_remark_must_fit_its_verdict_its_order_and_its_room() {
    let judge = |index, remark| {
        let mut remarks = Remarks::with_room(100);
        remarks.add(index, remark)?;
        let answer = wit::Answer {
            verdicts: vec![wit::Verdict::Keep, wit::Verdict::Drop],
            replacements: Vec::new(),
        };
        verdicts(answer, remarks, 2)
    };
    let unreadable = || Remark::Unreadable("why".into());
    assert_eq!(judge(1, unreadable()), Ok(vec![Verdict::Keep, Verdict::Unreadable("why".into())]));
    assert!(judge(0, unreadable()).is_err() && judge(2, unreadable()).is_err());
    assert!(judge(0, Remark::Key(Vec::new())).is_err());
    assert!(judge(1, Remark::Unreadable("x".repeat(100))).is_err());

    let mut remarks = Remarks::with_room(1000);
    assert!(remarks.add(1, unreadable()).is_ok() && remarks.add(1, unreadable()).is_err());
}
