#import "numbers.typ": *

#let run = json("values.json")
#let (data, settings, methods, titles) = (run.data, run.settings, run.methods, run.titles)
#let (closed, check) = (run.closed_form, run.gradient_check)
#let in-text(name) = if name == "lbfgs" { titles.at(name) } else { lower(titles.at(name).first()) + titles.at(name).slice(1) }
#let file(path) = raw(path.split("/").slice(-calc.min(2, path.split("/").len())).join("/"))
// A gap at or below this is the objective's own rounding.
#let rounding = 1e-14 * closed.objective
#let gap(x) = if x == none [–] else if x <= rounding [rounding] else { scientific(x) }

#set document(title: "Optimization for ridge regression")
#set page(paper: "a4", margin: (x: 2.3cm, y: 2.2cm), numbering: "1")
#set text(font: "New Computer Modern", size: 10.5pt)
#set par(justify: true)
#show heading: set block(above: 1.5em, below: 0.9em)
#show heading: set text(size: 12pt)
#show table: set text(size: 9.5pt)

#align(center)[
  #text(18pt, weight: "bold")[Optimization for ridge regression] \
  #v(0.2em)
  Gradient descent, conjugate gradient, L-BFGS and mini-batch L-BFGS on Spark
]

= Summary

The training set, #file(data.train), has $N =$ #count(data.rows) samples of $M =$ #counted(data.features, "feature").
#if data.test != none [The test set, #file(data.test), has #count(data.test_rows).] else [There is no test set.]
#if data.synthetic [*The data is synthetic*: it imitates word2vec features of reviews.]
#if data.dropped_rows > 0 [#count(data.dropped_rows) rows with missing cells were dropped.]
#if data.filled_cells > 0 [#count(data.filled_cells) missing cells were filled with their columns' means.]
The model has no intercept, $lambda =$ #short(settings.reg_param), and every run starts from $w = 0$.
The fastest method was *#in-text(run.ranking.first())*.

#ruled(
  ([Method], [Best step], [Objective], [Gap to optimum], [Test RMSE]),
  (
    ([Optimum (#closed.method)], [], significant(closed.objective, 10), [], significant(closed.test_rmse, 6)),
    ..methods.pairs().map(((name, m)) => (
      titles.at(name), if m.best_step == none [diverged] else { short(m.best_step) },
      significant(m.objective, 10), gap(m.gap), significant(m.test_rmse, 6),
    )),
  ),
  first: left,
)

= Question 1. The objective and its gradient

$ E(w) = 1 / (2 N) sum_(i=1)^N (w^T x_i - t_i)^2 + lambda / 2 norm(w)^2, wide
  nabla E(w) = 1 / N sum_(i=1)^N (w^T x_i - t_i) x_i + lambda w. $

`cost_grad_sample` maps one sample to its cost $1/2 (w^T x_i - t_i)^2$ and its gradient $(w^T x_i - t_i) x_i$.
`cost_grad_rdd` adds these up in an RDD reduce, divides by $N$, and adds the penalty once, on the driver.

#if run.agreement == none [
  All training below ran through that per-sample code.
] else [
  #if run.engine == "summary" [
    To try many steps quickly, one pass reduced the data to the triangular factor $R$ of $[X med t]$. Since
    $norm(X w - t) = norm(R (w, -1))$, the factor gives the same objective and gradient.
  ] else [To try many steps quickly, training computed the same sums by matrix products on blocks of rows.]
  On #count(run.agreement.rows) rows, the methods' best objectives agree with `cost_grad_rdd` to a relative
  difference of #scientific(run.agreement.max_relative_difference).
]

= Question 2. Checking the gradient

$ (partial E) / (partial w_i) approx (E(w + epsilon e_i) - E(w)) / epsilon $

I compared both sides at a random $w$, on #count(check.rows) random rows, for
#if check.coordinates.len() == data.features [all #count(data.features)] else [#check.coordinates.len() random]
coordinates, with $epsilon$ scaled to each feature. The largest relative error is
*#scientific(check.max_relative_error)*, within the tolerance of #scientific(check.tolerance, digits: 1), so the
gradient is right. A derivative near zero is judged against the smallest that the formula can resolve.
The worst coordinates are:

#ruled(
  ($i$, $epsilon$, [Gradient], [Finite difference], [Relative error]),
  range(check.coordinates.len()).sorted(key: k => -check.relative_errors.at(k)).slice(0, calc.min(4, check.coordinates.len())).map(k => (
    str(check.coordinates.at(k)), scientific(check.epsilon.at(k)), significant(check.analytic.at(k), 8),
    significant(check.numeric.at(k), 8), scientific(check.relative_errors.at(k)),
  )),
)

= Question 3. The closed form

$ w^* = (lambda N I + X^T X)^(-1) X^T t $

#if closed.method == "closed form" [
  Each partition reduces its rows to a triangular factor, and the driver merges the factors. As $R^T R$ holds both
  $X^T X$ and $X^T t$, back-substitution then gives $w^*$, after one pass and without collecting any row.
  #if closed.rank < data.features and settings.reg_param == 0 [
    The problem is singular, of rank #closed.rank, so this is the solution of minimum norm.
  ]
] else [
  This data is too wide to factor, so $w^*$ comes from linear conjugate gradients, run to convergence on the same
  linear system.
]
The global minimum is $E(w^*) =$ *#significant(closed.objective, 10)*#if closed.test_rmse != none [, and the test
RMSE is #significant(closed.test_rmse, 6)].

#block(sticky: true, if closed.w.len() < data.features [
  These are the first #closed.w.len() entries of $w^*$; `results.json` has all.
] else [The entries of $w^*$ are:])

#{
  let across = if closed.w.any(x => x != 0 and (calc.abs(x) < 1e-4 or calc.abs(x) >= 1e7)) { 5 } else { 10 }
  across = calc.min(across, closed.w.len())
  show table: set text(size: 8pt)
  show table.cell: it => box(inset: (x: -4.5pt), it)
  ruled(
    ($i$, ..range(across).map(j => [+#j])),
    closed.w.chunks(across).enumerate().map(((row, values)) => (
      emph(str(row * across)), ..values.map(x => if across == 10 and calc.abs(x) < 1 { fixed(x, 5) } else { significant(x, 5) }),
      ..([],) * (across - values.len()),
    )),
  )
}

#let steps(name, iterations) = {
  let m = methods.at(name)
  block(sticky: true, if m.best_step == none [Every step that I tried diverged.] else [
    The best step is #box[$alpha =$ *#short(m.best_step)*], and its smallest objective in #iterations iterations is
    *#significant(m.objective, 10)*#if m.gap > rounding [, which is #gap(m.gap) above the optimum] else [, the
    optimum to rounding].
    #if m.status == "converged" [Its gradient vanished after #counted(m.history.len() - 1, "iteration"), which ended the run.]
  ])
  ruled(
    ([Step $alpha$], [Smallest objective], [Gap to optimum], [Gap cut $10^6$-fold at]),
    m.steps.map(s => {
      let objective = if s.objective == none [diverged] else { significant(s.objective, 10) }
      let row = (short(s.step), objective, gap(s.gap), if s.reached_at == none [–] else [iteration #s.reached_at])
      if s.step == m.best_step { row.map(strong) } else { row }
    }),
  )
}

= Question 4. Gradient descent

$ w_(k+1) = w_k - alpha nabla E(w_k) $

The Hessian's largest eigenvalue is about $L =$ #significant(run.curvature, 4), so steps below
$2 slash L =$ #significant(2 / run.curvature, 3) are stable. In all the tables, a run has _diverged_ if it overflowed
or ended above its start, and the last column tells when its gap fell to a millionth of the starting gap. Among steps
that tie, the best is the one that got there first.

#steps("gd", settings.iterations)

= Question 5. Conjugate gradient

$ w_(k+1) = w_k + alpha p_k, wide
  p_(k+1) = -nabla E_(k+1) + (nabla E_(k+1)^T nabla E_(k+1)) / (nabla E_k^T nabla E_k) p_k, wide p_0 = -nabla E_0 $

With a fixed step and no restart the directions are not exactly conjugate, and the objective may rise on the way.
#steps("cg", settings.iterations)

= Question 6. L-BFGS

$ w_(k+1) = w_k - alpha H_k nabla E(w_k), wide s_k = w_(k+1) - w_k, wide y_k = nabla E(w_(k+1)) - nabla E(w_k) $

The two-loop recursion applies $H_k$, an estimate of the inverse Hessian, from the last $m = 10$ pairs $(s_i, y_i)$.
The first direction is $-nabla E(w_0)$, and a pair is skipped unless $s_i^T y_i > 0$.
#steps("lbfgs", settings.iterations)

= Question 7. Mini-batch L-BFGS

Each iteration draws a mini-batch of 10% of the rows, takes 10 steps of L-BFGS on it from an empty memory, and then
measures the objective on all the data. Every step size sees the same mini-batches.
#steps("batch_lbfgs", 20)

= Question 8. Which converges fastest

#figure(
  image("convergence.png", width: 100%),
  caption: [Each method at its best step. The objective flattens at the optimum, so the right panel shows what is
    left above it. A dot marks the end of a run.],
)

#{
  let (first, ..others) = run.ranking
  let best = methods.at(first)
  [*#titles.at(first) converged fastest.* ]
  if best.reached_at == none [No method cut its gap a millionfold, and this one came closest, to #gap(best.gap). ] else if best.reached_at == 0 [
    But $w = 0$ is the optimum already, so there was nothing to do. ] else [
    It cut the gap to a millionth of its start in #counted(best.reached_at, "iteration"). ]
  for name in others {
    let m = methods.at(name)
    if m.reached_at != none [
      #titles.at(name) needed #m.reached_at#if m.reached_at > best.reached_at and best.reached_at > 0 [, or #fixed(m.reached_at / best.reached_at, 1) times as many]. ] else [
      #titles.at(name) was still #gap(m.gap) above the optimum after #counted(m.history.len() - 1, "iteration")#if best.gap > rounding [, a gap
      #significant(m.gap / best.gap, 2) times as large]. ]
  }
}

Gradient descent must keep its step below $2 slash L$, so it crawls along directions of low curvature. Conjugate
gradient carries momentum along those directions, and L-BFGS estimates the curvature and rescales them. All three
cost one pass over the data for each iteration. An iteration of mini-batch L-BFGS is ten steps on a tenth of the rows:
the same arithmetic, but ten rounds of communication. It fits each batch rather than the whole data, so on noisy
labels it levels off at the batches' sampling noise.

#if "lecture" in run [
  = The lecture's methods: saving communication

  Descent with a decaying step uses $alpha slash (N sqrt(i))$ on the summed gradient. Divide and conquer solves each of
  #run.lecture.partitions partitions and averages the solutions once. Local updates take #run.lecture.local_steps
  gradient steps inside each partition between averagings. All three are approximate.

  #ruled(
    ([Method], [Step], [Rounds], [Objective], [Gap to optimum]),
    run.lecture.methods.pairs().map(((name, m)) => (
      titles.at(name), short(m.step), str(m.history.len() - 1), significant(m.history.last(), 10),
      gap(m.history.last() - closed.objective),
    )),
    first: left,
  )

  #figure(image("communication.png", width: 85%), caption: [The gap against rounds of communication with the driver.])
]
