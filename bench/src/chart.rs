//! Line charts as SVG files.

use std::path::Path;

use anyhow::Context;
use plotters::prelude::*;

/// Okabe and Ito's palette, which stays distinct for the colour-blind.
pub(crate) const COLORS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
const SIZE: (u32, u32) = (860, 340);
const LEGEND_WIDTH: u32 = 190;
const FONT: (&str, u32) = ("sans-serif", 15);
/// Lines with no more points than this have each one marked.
const MAX_MARKED_POINTS: usize = 12;

/// One line of a chart.
#[derive(Debug, Clone)]
pub struct Line {
    /// The name in the legend.
    pub name: String,
    /// The (x, y) points.
    pub points: Vec<(f64, f64)>,
    /// Whether it is a reference line, drawn in grey, rather than a result.
    pub reference: bool,
}

impl Line {
    /// A line of results.
    pub fn new(name: impl Into<String>, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { name: name.into(), points: points.into_iter().collect(), reference: false }
    }

    /// Marks the line as a reference line.
    pub fn into_reference(self) -> Self {
        Self { reference: true, ..self }
    }
}

/// A chart whose y axis starts at zero.
#[derive(Debug, Clone)]
pub struct Chart {
    /// The file name, without the extension.
    pub name: &'static str,
    /// The title.
    pub title: &'static str,
    /// The labels of the x and y axes.
    pub axes: [&'static str; 2],
    /// The data series.
    pub lines: Vec<Line>,
}

impl Chart {
    /// Writes the chart into `directory`, which is created if it does not exist.
    pub fn save(&self, directory: &Path) -> anyhow::Result<()> {
        let (path, mut svg) = (directory.join(self.name).with_extension("svg"), String::new());
        self.draw(&mut svg)?;
        let written = std::fs::create_dir_all(directory).and_then(|()| std::fs::write(&path, svg));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    fn draw(&self, svg: &mut String) -> anyhow::Result<()> {
        let root = SVGBackend::with_string(svg, SIZE).into_drawing_area();
        root.fill(&WHITE)?;
        let (area, legend) = root.split_horizontally(SIZE.0 - LEGEND_WIDTH);
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let left = points().map(|point| point.0).reduce(f64::min).unwrap_or_default();
        let right = points().map(|point| point.0).fold(left + 1e-3, f64::max);
        let top = points().map(|point| point.1).fold(1e-3, f64::max) * 1.05;
        let mut chart = ChartBuilder::on(&area)
            .caption(self.title, (FONT.0, 19))
            .margin(12)
            .x_label_area_size(40)
            .y_label_area_size(62)
            .build_cartesian_2d(left..right, 0.0..top)?;
        let format_label = |value: &f64| format!("{}", (value * 1e4).round() / 1e4);
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(self.axes[0])
            .y_desc(self.axes[1])
            .x_label_formatter(&format_label)
            .y_label_formatter(&format_label);
        mesh.label_style(FONT).max_light_lines(0).bold_line_style(BLACK.mix(0.1)).draw()?;

        let mut colors = COLORS.iter().cycle().copied();
        for (line, row) in self.lines.iter().zip((48..).step_by(17)) {
            let color = if line.reference { None } else { colors.next() }.unwrap_or(RGBColor(160, 160, 160));
            let marker_radius = if line.points.len() <= MAX_MARKED_POINTS { 3 } else { 0 };
            chart.draw_series(LineSeries::new(line.points.iter().copied(), color.stroke_width(2)))?;
            chart.draw_series(
                line.points
                    .iter()
                    .filter(|_| marker_radius > 0)
                    .map(|&point| Circle::new(point, marker_radius, color.filled())),
            )?;
            legend.draw(&PathElement::new([(0, row + 6), (20, row + 6)], color.stroke_width(3)))?;
            legend.draw(&Text::new(line.name.as_str(), (26, row), FONT))?;
        }
        Ok(root.present()?)
    }
}
