//! Writes the figures as JSON, as Markdown tables and as a plot.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;

use crate::rounds::{CPU, P99, Row, THROUGHPUT};

fn median(figures: &[f64]) -> Option<f64> {
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    Some((sorted.get(sorted.len() / 2)? + sorted[(sorted.len() - 1) / 2]) / 2.0)
}

/// Formats a figure with three significant digits, or with all the digits of its whole part.
fn short(figure: f64) -> String {
    let decimals = (2.0 - figure.abs().max(0.1).log10().floor()).max(0.0) as usize;
    format!("{figure:.decimals$}")
}

/// The median, and the range if there are several.
fn summary(figures: &[f64]) -> String {
    let middle = median(figures).map(short).unwrap_or_default();
    let (least, most) = figures
        .iter()
        .fold((f64::MAX, f64::MIN), |(least, most), &one| (least.min(one), most.max(one)));
    if figures.len() > 1 {
        format!("{middle} ({} to {})", short(least), short(most))
    } else {
        middle
    }
}

impl Row {
    pub fn ratio(&self) -> Option<f64> {
        Some(median(&self.sides[0])? / median(&self.sides[1])?).filter(|ratio| ratio.is_finite())
    }

    pub fn line(&self) -> String {
        let ratio = self.ratio().map(|ratio| format!("{ratio:.2}")).unwrap_or_default();
        format!(
            "| {} | {} | {} | {} | {ratio} |\n",
            self.workload,
            self.measure,
            summary(&self.sides[0]),
            summary(&self.sides[1])
        )
    }
}

/// One table for each comparison.
pub fn tables(rows: &[Row]) -> String {
    let mut rows_by_table: Vec<_> = rows.iter().collect();
    rows_by_table.sort_by_key(|row| rows.iter().position(|it| it.comparison == row.comparison));
    let table = |rows: &[&Row]| {
        let sides = rows[0].comparison.replace('/', "|");
        let lines: String = rows.iter().map(|row| row.line()).collect();
        format!("\n| Workload | Measure | {sides} | Ratio |\n|---|---|---|---|---|\n{lines}")
    };
    rows_by_table.chunk_by(|one, other| one.comparison == other.comparison).map(table).collect()
}

pub fn write(rows: &[Row], folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    std::fs::write(folder.join("results.json"), serde_json::to_vec_pretty(rows)?)?;
    std::fs::write(folder.join("results.md"), tables(rows))?;
    let shares = |comparison: &str, workload: &str, measure: &str| {
        let shown = rows.iter().filter(|row| row.comparison.starts_with(comparison));
        let shown = shown.filter(|row| row.workload.contains(workload) && row.measure == measure);
        shown.filter_map(|row| Some((&*row.workload, row.ratio()?))).collect()
    };
    let (defaults, equal) = (crate::defaults::COMPARISON, "Tidegate / ");
    let panels = [
        ("Defaults: throughput. Longer is better.", shares(defaults, "", THROUGHPUT)),
        ("Defaults: p99 from send to delivery. Shorter is better.", shares(defaults, "", P99)),
        ("Equal durability: CPU to produce. Shorter is better.", shares(equal, "produce,", CPU)),
        ("CPU to fetch. Shorter is better.", shares(equal, "fetch,", CPU)),
    ];
    std::fs::write(folder.join("speed.svg"), plot(&panels)?)?;
    Ok(())
}

/// Each panel has a title, and a bar for each workload: Tidegate's figure over Kafka's.
fn plot(panels: &[(&str, Vec<(&str, f64)>)]) -> Result<String> {
    const LEFT: f64 = 250.0;
    const LONGEST: f64 = 420.0;
    let (mut body, mut top) = (String::new(), 34);
    for (title, bars) in panels.iter().filter(|panel| !panel.1.is_empty()) {
        writeln!(body, r#"<text x="10" y="{}" font-weight="bold">{title}</text>"#, top + 20)?;
        top += 30;
        let kafka = LONGEST / bars.iter().fold(1.0, |most, bar| bar.1.max(most));
        for (workload, ratio) in bars {
            let (width, baseline, label) = (kafka * ratio, top + 13, LEFT - 8.0);
            let (inner, figure) = (top + 4, LEFT + width.max(kafka) + 5.0);
            writeln!(
                body,
                r##"<text x="{label}" y="{baseline}" text-anchor="end">{workload}</text>
<rect x="{LEFT}" y="{top}" width="{kafka:.0}" height="17" fill="#d5d9de"/>
<rect x="{LEFT}" y="{inner}" width="{width:.0}" height="9" fill="#0b7285"/>
<text x="{figure:.0}" y="{baseline}">{ratio:.2}</text>"##
            )?;
            top += 22;
        }
    }
    let height = top + 8;
    Ok(format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="10" y="22">Tidegate (blue) as a multiple of Apache Kafka (grey)</text>
{body}</svg>
"##
    ))
}
