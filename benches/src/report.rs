//! Writes the figures as JSON, as Markdown tables and as a plot.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;

use crate::rounds::{CPU, Row};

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
    fn ratio(&self) -> Option<f64> {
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
    std::fs::write(folder.join("cpu.svg"), plot(rows)?)?;
    Ok(())
}

/// One bar for each workload: Tidegate's CPU as a share of Kafka's.
fn plot(rows: &[Row]) -> Result<String> {
    const LEFT: f64 = 290.0;
    const KAFKA: f64 = 360.0;
    let shown =
        rows.iter().filter(|row| row.comparison.starts_with("Tidegate") && row.measure == CPU);
    let bars: Vec<_> = shown.filter_map(|row| Some((&row.workload, row.ratio()?))).collect();
    let height = 50 + bars.len() * 24;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="10" y="22" font-weight="bold">Broker CPU per GiB, as a share of Apache Kafka's (grey). Shorter is better.</text>
"##
    );
    for (place, (workload, ratio)) in bars.into_iter().enumerate() {
        let (top, width) = (38 + place * 24, KAFKA * ratio.min(1.1));
        let baseline = top + 13;
        writeln!(
            svg,
            r#"<text x="{}" y="{baseline}" text-anchor="end">{workload}</text>"#,
            LEFT - 8.0
        )?;
        writeln!(
            svg,
            r##"<rect x="{LEFT}" y="{top}" width="{KAFKA}" height="17" fill="#e3e6ea"/>"##
        )?;
        writeln!(
            svg,
            r##"<rect x="{LEFT}" y="{top}" width="{width:.0}" height="17" fill="#0b7285"/>"##
        )?;
        writeln!(svg, r#"<text x="{:.0}" y="{baseline}">{ratio:.2}</text>"#, LEFT + width + 5.0)?;
    }
    Ok(svg + "</svg>\n")
}
