#import "numbers.typ": *

#let run = json("values.json")
#let (data, settings, methods, titles) = (run.data, run.settings, run.methods, run.titles)
#let (closed, check) = (run.closed_form, run.gradient_check)
#let file(path) = raw(path.split("/").slice(-calc.min(2, path.split("/").len())).join("/"))
#let objective(x) = significant(x, run.digits)
#let gap(x) = if x == none [–] else { scientific(x - closed.objective) }
#let share = [#calc.round(100 * settings.fraction, digits: 6)%]
#let rmse(entry) = significant(entry.test_rmse, 6)

#set document(title: "Optimization for ridge regression", author: if settings.author == none { () } else { settings.author })
#set page(paper: "a4", margin: (x: 2.3cm, y: 2.2cm), numbering: "1")
#set text(font: "New Computer Modern", size: 10.5pt)
#set par(justify: true)
#show heading: set block(above: 1.5em, below: 0.9em)
#show heading: set text(size: 12pt)

#align(center)[
  #text(18pt, weight: "bold")[Optimization for ridge regression] \
  #v(0.2em)
  Gradient descent, conjugate gradient, L-BFGS and mini-batch L-BFGS on Spark
  #if settings.author != none [

    #settings.author
  ]
]

= Summary

The training set, #file(data.train), has $N =$ #count(data.rows) samples of $M =$ #counted(data.features, "feature").
#if data.test != none [The test set, #file(data.test), has #count(data.test_rows).] else [There is no test set.]
#if data.synthetic [*The data is synthetic*: it imitates word2vec features of reviews.]
#if data.dropped_rows > 0 [#count(data.dropped_rows) rows with missing cells were dropped.]
#if data.filled_cells > 0 [#count(data.filled_cells) missing cells were filled with their columns' means.]
The model has no intercept, $lambda =$ #short(settings.reg_param), and every run starts from $w = 0$, where
the objective is #objective(run.start).
*#run.speed_verdict*

#ruled(
  ([Method], [Best step], [Final objective], [Gap], [Smallest objective], [Test RMSE]),
  (
    ([Optimum], [], objective(closed.objective), [], [], rmse(closed)),
    ..methods.pairs().map(((name, m)) => (
      titles.at(name), if m.best_step == none [diverged] else { short(m.best_step) },
      objective(m.final_objective), gap(m.final_objective), objective(m.objective), rmse(m),
    )),
    ..if data.test != none { (([Predicting the mean], [], [], [], [], rmse(run.baseline)),) },
  ),
  first: left,
)

A gap is the final objective less the optimum, in the #run.digits digits shown.
#if closed.objective == 0 [The fit is perfect, so an objective below #scientific(run.last_digit) is shown as 0.]
#if data.test != none [A method's test RMSE is that of its iterate with the smallest objective.]
#run.baseline_verdict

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
  On #count(run.agreement.rows) rows, the methods' smallest objectives agree with `cost_grad_rdd` to a relative
  difference of #scientific(run.agreement.max_relative_difference).
]

= Question 2. Checking the gradient

$ (partial E) / (partial w_i) approx (E(w + epsilon e_i) - E(w)) / epsilon $

I compared both sides at a random $w$, on #count(check.rows) random rows, for
#if check.coordinates.len() == data.features [every coordinate,] else [#check.coordinates.len() random coordinates,]
with $epsilon$ scaled to each feature. The largest relative error is
*#scientific(check.max_relative_error)*, within the tolerance of #scientific(check.tolerance, digits: 1), so the
gradient is right. The relative error is the distance between the two sides, divided by the scale
$max(abs("gradient"), 10^(-9) E(w) slash epsilon)$, where $E(w) =$ #significant(check.objective, 5). The second term
keeps floating-point error in $E$ from failing a small gradient. The worst coordinates are:

#{
  let worst = range(check.coordinates.len()).sorted(key: k => -check.relative_errors.at(k))
  worst = worst.slice(0, calc.min(4, worst.len()))
  // Enough digits for the two sides to differ in four of them.
  let digits = calc.min(4 - calc.floor(calc.log(calc.max(check.relative_errors.at(worst.last()), 1e-11))), 15)
  ruled(
    ($i$, $epsilon$, [Gradient], [Finite difference], [Scale], [Relative error]),
    worst.map(k => (
      str(check.coordinates.at(k)), scientific(check.epsilon.at(k)), significant(check.analytic.at(k), digits),
      significant(check.numeric.at(k), digits), significant(check.scales.at(k), 4), scientific(check.relative_errors.at(k)),
    )),
  )
}

= Question 3. The closed form

$ w^* = (lambda N I + X^T X)^(-1) X^T t $

#if closed.method == "closed form" [
  Each partition reduces its rows to a triangular factor, and the driver merges the factors. As $R^T R$ holds both
  $X^T X$ and $X^T t$, the formula is solved on $R$, after one pass and without collecting any row.
  #if closed.rank < data.features and settings.reg_param == 0 [
    The problem is singular, of rank #closed.rank, so this is the solution of minimum norm.
  ]
] else [
  This data is too wide to factor, so $w^*$ comes from linear conjugate gradients, run to convergence on the same
  linear system.
]
The global minimum is $E(w^*) =$ *#objective(closed.objective)*#if closed.test_rmse != none [, and the test
RMSE is #rmse(closed), against #rmse(run.baseline) for predicting the mean].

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
    The best step is #box[$alpha =$ *#short(m.best_step)*].
    #if m.status == "converged" [
      Its gradient vanished after #(m.history.len() - 1) of the #iterations iterations, at the objective
    ] else [After #counted(iterations, "iteration") its objective is]
    *#objective(m.final_objective)*, a gap of #gap(m.final_objective) to the optimum, #objective(closed.objective).
    #if m.objective == m.final_objective [That is also the smallest objective that it obtained.] else [
      The smallest that it obtained is *#objective(m.objective)*, at iteration #m.smallest_at.
    ]
  ])
  let iteration(k) = if k == none [–] else { str(k) }
  ruled(
    ([Step $alpha$], [Final objective], [Gap], [Smallest objective], [at $k$], [Gap cut $10^6$-fold at $k$]),
    m.steps.map(s => {
      let final = if s.final_objective == none [diverged] else { objective(s.final_objective) }
      let row = (short(s.step), final, gap(s.final_objective), objective(s.objective), iteration(s.smallest_at), iteration(s.reached_at))
      if s.step == m.best_step { row.map(strong) } else { row }
    }),
  )
}

= Question 4. Gradient descent

$ w_(k+1) = w_k - alpha nabla E(w_k) $

The Hessian's largest eigenvalue is about $L =$ #significant(run.curvature, 4), so steps below
$2 slash L =$ #significant(2 / run.curvature, 3) are stable. In all the tables, a run has _diverged_ if it overflowed
or ended above its start. The best step has the smallest final objective, and among steps that tie, it is the one that
got there first. The last column tells at which iteration $k$ the gap fell to a millionth of the #gap(run.start)
that it starts at.

#steps("gd", settings.iterations)

= Question 5. Conjugate gradient

$ w_(k+1) = w_k + alpha p_k, wide
  p_(k+1) = -nabla E_(k+1) + (nabla E_(k+1)^T nabla E_(k+1)) / (nabla E_k^T nabla E_k) p_k, wide p_0 = -nabla E_0 $

With a fixed step and no restart the directions are not exactly conjugate, and the objective may rise on the way.
#steps("cg", settings.iterations)

= Question 6. L-BFGS

$ w_(k+1) = w_k - alpha H_k nabla E(w_k), wide s_k = w_(k+1) - w_k, wide y_k = nabla E(w_(k+1)) - nabla E(w_k) $

The two-loop recursion applies $H_k$, an estimate of the inverse Hessian, from the last $m =$ #settings.memory pairs $(s_i, y_i)$.
The first direction is $-nabla E(w_0)$, and a pair is skipped unless $s_i^T y_i > 0$.
#steps("lbfgs", settings.iterations)

= Question 7. Mini-batch L-BFGS

Each iteration draws a mini-batch of #share of the rows, takes #settings.inner_iterations steps of L-BFGS on it from an empty memory, and then
measures the objective on all the data. Every step size sees the same mini-batches.
#steps("batch_lbfgs", settings.batches)

= Question 8. Which converges fastest

#figure(
  image("convergence.png", width: 100%),
  caption: [Each method at its best step. The objective flattens at the optimum, so the right panel shows what is
    left above it. A dot marks the end of a run, and a gap below #scientific(run.last_digit, digits: 1) is drawn at that level.],
)

*#run.speed_verdict*
#{
  let best = methods.at(run.ranking.first())
  for name in if best.reached_at == 0 { () } else { run.ranking } {
    let m = methods.at(name)
    if m.reached_at != none [
      #titles.at(name) cut its gap to a millionth of the start in #counted(m.reached_at, "iteration")#if m.reached_at > best.reached_at [, or #fixed(m.reached_at / best.reached_at, 1) times as many]. ] else [
      #titles.at(name) ended #gap(m.final_objective) above the optimum, after #counted(m.history.len() - 1, "iteration"). ]
  }
  if best.reached_at == none [
    None cut its gap a millionfold. That takes more iterations, a better step, or features of more similar scale.
  ]
}

Gradient descent is stable only for steps below $2 slash L$, so it is slow along any direction of low curvature. Conjugate
gradient carries momentum along those directions, and L-BFGS estimates the curvature and rescales them. All three
cost one pass over the data for each iteration. An iteration of mini-batch L-BFGS is #settings.inner_iterations steps on #share of the rows,
each with a round of communication. It fits each batch rather than the whole data, so on noisy
labels it levels off at the batches' sampling noise.

#if "lecture" in run [
  = The lecture's methods: saving communication

  Descent with a decaying step uses $alpha slash (N sqrt(i))$ on the summed gradient. Divide and conquer solves each of
  #run.lecture.partitions partitions and averages the solutions once. Local updates take #run.lecture.local_steps
  gradient steps inside each partition between averagings. All three are approximate.

  #ruled(
    ([Method], [Step], [Rounds], [Final objective], [Gap]),
    ((([Optimum], [], [], objective(closed.objective), []),) + run.lecture.methods.pairs().map(((name, m)) => (
      titles.at(name), short(m.step), str(m.history.len() - 1), objective(m.history.last()),
      gap(m.history.last()),
    ))),
    first: left,
  )

  #figure(image("communication.png", width: 85%), caption: [The gap against rounds of communication with the driver.])
]
