use serde_json::{from_value, json};

use super::*;

fn evaluate(expression: &str) -> String {
    let device = json!({
        "attributes": {
            "model": {"string": "NVIDIA H100"}, "index": {"int": 3}, "driverVersion": {"version": "550.54.15+a"},
            "pci.io/fast": {"bool": true},
        },
        "capacity": {"memory": {"value": "80Gi"}},
    });
    let device = from_value(device).unwrap();
    let result = Selector::compile(expression).and_then(|it| Evaluator::new()?.matches(&[&it], "gpu.io", &device));
    result.map_or_else(|why| why.to_string(), |matches| matches.to_string())
}

#[test]
fn selectors_mean_what_they_do_in_kubernetes() {
    let cases = [
        ("device.driver == 'gpu.io' && device.attributes['pci.io'].fast", "true"),
        ("device.attributes['gpu.io'].index in [0, 1]", "false"),
        ("device.attributes['gpu.io']['model'].lowerAscii().matches('^.*h[12]00$')", "true"),
        ("device.capacity['gpu.io'].memory.compareTo(quantity('81920Mi')) == 0", "true"),
        ("device.capacity['gpu.io'].memory == quantity('81920Mi')", "true"),
        ("device.capacity['gpu.io'].memory.isLessThan(quantity('80G'))", "false"),
        ("quantity('2k').asInteger() == 2000", "true"),
        ("device.attributes['gpu.io'].driverVersion.isGreaterThan(semver('550.9.0'))", "true"),
        ("device.attributes['gpu.io'].driverVersion == semver('550.54.15')", "true"),
        ("device.attributes['gpu.io'].driverVersion.minor() == 54", "true"),
        ("cel.bind(gpu, device.attributes['gpu.io'], gpu.index > 2 && gpu.model.endsWith('100'))", "true"),
        ("['A100', 'H100'].exists(model, device.attributes['gpu.io'].model.contains(model))", "true"),
        ("device.attributes['gpu.io'].exists(name, name.startsWith('driver'))", "true"),
        ("has(device.attributes['other.io'].model) || 'other.io' in device.attributes", "false"),
        ("device.attributes['gpu.io'].?speed.orValue(0) == 0", "true"),
        ("device.attributes['gpu.io'].speed == 0", "No such key: speed"),
        ("device.attributes['gpu.io'].model", "its result is not a boolean"),
        ("url('https://a').getHost() == 'a'", "Berth does not have the function getHost"),
    ];
    for (expression, want) in cases {
        assert_eq!(evaluate(expression), want, "{expression}");
    }
}

#[test]
fn an_expression_that_could_run_long_or_grow_large_is_refused() {
    let ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    let cases = [
        (format!("{ten}.all(a, {ten}.all(b, {ten}.all(c, true)))"), "too complex"),
        (format!("['a']{}.size() > 0", ".map(a, a + a)".repeat(12)), "too complex"),
        (format!("cel.bind(a, 'a', {}a == ''{}", "cel.bind(a, a + a, ".repeat(12), ")".repeat(13)), "too complex"),
        (format!("1{} > 0", " + 1".repeat(80)), "too complex"),
        (format!("{}true{}", "[".repeat(5000), "]".repeat(5000)), "limit"),
        (format!("'{}'.split('').all(a, true)", "a".repeat(100)), "iteration"),
        ("'a'.replace('', 'aa') == ''".to_owned(), "does not have the function replace"),
        ("'a'.matches('(a{1000}){1000}')".to_owned(), "size limit"),
    ];
    for (expression, want) in cases {
        let refusal = evaluate(&expression);
        assert!(refusal.to_lowercase().contains(want), "{expression:.80}: {refusal}");
    }
}
