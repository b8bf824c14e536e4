//! Prometheus's text format, version 0.0.4, which its node exporter's text files need too.

pub fn family(
    name: &str,
    kind: &str,
    help: &str,
    samples: impl IntoIterator<Item = (String, f64)>,
) -> String {
    let mut out = format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
    out.extend(samples.into_iter().map(|(labels, value)| format!("{name}{labels} {value}\n")));
    out
}

pub fn labels(pairs: &[(&str, &str)]) -> String {
    let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let pairs: Vec<_> =
        pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))).collect();
    format!("{{{}}}", pairs.join(","))
}
