use serde_json::Value;

/// The size that a Kubernetes quantity stands for.
pub fn bytes(quantity: &Value) -> Option<f64> {
    let Some(text) = quantity.as_str() else {
        return quantity.as_f64();
    };
    let (text, base) = text
        .strip_suffix('i')
        .map_or((text, 1000_f64), |text| (text, 1024.0));
    let suffixes = [
        ('m', -1),
        ('k', 1),
        ('K', 1),
        ('M', 2),
        ('G', 3),
        ('T', 4),
        ('P', 5),
        ('E', 6),
    ];
    let split = suffixes
        .iter()
        .find_map(|(suffix, power)| Some((text.strip_suffix(*suffix)?, *power)));
    let (number, power) = split.unwrap_or((text, 0));
    Some(number.parse::<f64>().ok()? * base.powi(power))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sizes_compare_by_value_however_they_are_spelled() {
        for spelling in [
            json!("1536Mi"),
            json!("1.5Gi"),
            json!(1_610_612_736),
            json!("1610612736000m"),
        ] {
            assert_eq!(bytes(&spelling), Some(1_610_612_736.0), "{spelling}");
        }
        assert_eq!(bytes(&json!("2e9")), bytes(&json!("2G")));
        assert_eq!(bytes(&json!("lots")), None);
    }
}
