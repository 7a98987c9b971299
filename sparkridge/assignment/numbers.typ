// How the report writes numbers and tables.

#let fixed(x, places) = {
  let digits = str(int(calc.round(calc.abs(x) * calc.pow(10.0, places))))
  digits = "0" * calc.max(places + 1 - digits.len(), 0) + digits
  let point = digits.len() - places
  (if x < 0 { "−" } else { "" }) + digits.slice(0, point) + if places > 0 { "." + digits.slice(point) }
}

#let scientific(x, digits: 2) = if x == none [–] else if calc.abs(x) < 1e-300 [0] else {
  let power = calc.floor(calc.log(calc.abs(x)))
  if calc.round(calc.abs(x) / calc.pow(10.0, power), digits: digits - 1) >= 10 { power += 1 }
  box[#fixed(x / calc.pow(10.0, power), digits - 1) × 10#super(typographic: false, str(power))]
}

#let significant(x, digits) = if x == none [–] else if calc.abs(x) < 1e-4 or calc.abs(x) >= 1e7 {
  scientific(x, digits: digits)
} else { fixed(x, calc.max(digits - 1 - calc.floor(calc.log(calc.abs(x))), 0)) }

#let short(x) = if x == none [–] else if x != 0 and (x < 1e-4 or x >= 1e7) { scientific(x, digits: 3) } else { str(x) }

#let count(n) = str(n).rev().replace(regex("\d{3}\B"), found => found.text + ",").rev()

#let counted(n, noun) = count(n) + " " + noun + if n != 1 { "s" }

// A table too wide for the page gets smaller type, so that no number breaks over two lines.
#let ruled(header, rows, first: right) = context {
  let drawn(factor) = {
    set text(size: 9.5pt * factor)
    table(
      columns: header.len(),
      align: (first,) + (right,) * (header.len() - 1),
      stroke: none,
      inset: (x: 8pt * factor, y: 2.6pt),
      table.hline(stroke: 0.8pt),
      table.header(..header),
      table.hline(stroke: 0.4pt),
      ..rows.flatten(),
      table.hline(stroke: 0.8pt),
    )
  }
  align(center, block(breakable: rows.len() > 30, drawn(calc.min(1, 16.2cm / measure(drawn(1)).width))))
}
