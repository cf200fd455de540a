import redsched as rs

module = rs.parse(rs.ops.softmax.compile(rs.Spec((None, 4096), rs.bfloat16), target="sm_90a").ir())
manager = rs.PassManager.parse("red-simplify,func.func(cse),red-split-domains")
manager.add(lambda module: print("red.phase" in str(module)))
manager.add("red-bind-launch")  # without the elision, so a loop over rows remains
kernel = rs.compile(manager.run(module))
assert "scf.for" in kernel.ir("red-lower-to-gpu")
