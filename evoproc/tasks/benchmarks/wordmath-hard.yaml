# Model-written templates for the `wordmath-hard` benchmark: short stories with large numbers.
# The keys are those of wordmath.yaml.
train:
  warehouse:
    text: A warehouse has {a} crates of {b} tins. It ships {c} tins. How many tins are left?
    numbers: {a: [213, 987], b: [24, 96], c: [1100, 4900]}
    steps:
      - all_tins = a * b | There are {} tins.
      - tins_left = all_tins - c | That leaves {} tins.
  concert:
    text: A concert sells {a} tickets online and {b} at the door. Each costs ${c}. How much money does it take?
    numbers: {a: [1200, 8900], b: [130, 980], c: [23, 89]}
    steps:
      - tickets = a + b | It sells {} tickets.
      - takings = tickets * c | It takes {} dollars.
  fleet:
    text: A firm buys {a} vans at ${b} each and {c} trailers at ${d} each. What does it pay in all?
    numbers: {a: [13, 48], b: [21000, 48000], c: [12, 37], d: [2100, 8900]}
    steps:
      - vans = a * b | The vans cost {} dollars.
      - trailers = c * d | The trailers cost {} dollars.
      - total = vans + trailers | It pays {} dollars.
  bottling:
    text: A plant fills {a} bottles, and {b} of them break. The rest are packed in boxes of {c}. How many boxes are packed?
    numbers: {a: [41000, 98000], b: [310, 2900], c: [12, 36]}
    steps:
      - whole_bottles = a - b | There are {} whole bottles.
      - boxes = whole_bottles / c | They fill {} boxes.
  press:
    text: A press prints {a} pages an hour. It runs {b} hours a day for {c} days. How many pages does it print?
    numbers: {a: [1300, 7800], b: [11, 19], c: [23, 87]}
    steps:
      - daily_pages = a * b | Each day it prints {} pages.
      - pages = daily_pages * c | In all it prints {} pages.
  reservoir:
    text: A tank holds {a} litres. A pump adds {b} litres a minute for {c} minutes. How many litres does it hold then?
    numbers: {a: [14000, 96000], b: [137, 894], c: [26, 94]}
    steps:
      - added = b * c | The pump adds {} litres.
      - litres = a + added | Then it holds {} litres.
  trader:
    text: A trader buys {a} lamps at ${b} each and sells them all at ${c} each. What is her profit?
    numbers: {a: [340, 2900], b: [23, 68], c: [81, 197]}
    steps:
      - margin = c - b | On each lamp she makes {} dollars.
      - profit = margin * a | Her profit is {} dollars.
  council:
    text: A town has ${a}. It buys {b} benches at ${c} each and spends ${d} on paint. How much money is left?
    numbers: {a: [410000, 980000], b: [112, 387], c: [214, 796], d: [3100, 19000]}
    steps:
      - benches = b * c | The benches cost {} dollars.
      - spent = benches + d | It spends {} dollars.
      - money_left = a - spent | That leaves {} dollars.
  harvest:
    text: A farm picks {a} kg of pears from each of {b} fields. It shares them equally among {c} shops. How many kg does each shop get?
    numbers: {a: [2100, 9800], b: [14, 58], c: [13, 39]}
    steps:
      - pears = a * b | It picks {} kg.
      - share = pears / c | Each shop gets {} kg.
  payroll:
    text: A mill has {a} day workers and {b} night workers. Each is paid ${c} a week. What does the mill pay them in {d} weeks?
    numbers: {a: [120, 680], b: [43, 190], c: [512, 987], d: [12, 38]}
    steps:
      - workers = a + b | There are {} workers.
      - weekly_pay = workers * c | Each week it pays {} dollars.
      - all_pay = weekly_pay * d | In all it pays {} dollars.
  library:
    text: A library has {a} shelves of {b} books. It buys {c} more books and lends out {d}. How many books are in the library now?
    numbers: {a: [310, 940], b: [37, 88], c: [1200, 6800], d: [2100, 8700]}
    steps:
      - shelved = a * b | The shelves hold {} books.
      - owned = shelved + c | It then owns {} books.
      - present = owned - d | That leaves {} books.
  caterer:
    text: A caterer serves {a} lunches at ${b} each and {c} dinners at ${d} each. Her costs are ${e}. What is her profit?
    numbers: {a: [1100, 4800], b: [12, 29], c: [610, 2900], d: [31, 68], e: [11000, 29000]}
    steps:
      - lunches = a * b | The lunches bring {} dollars.
      - dinners = c * d | The dinners bring {} dollars.
      - income = lunches + dinners | Her income is {} dollars.
      - profit = income - e | Her profit is {} dollars.
test:
  nursery:
    text: A nursery plants {a} rows of {b} seedlings. Frost kills {c} of them. How many seedlings survive?
    numbers: {a: [187, 940], b: [43, 178], c: [1200, 6900]}
    steps:
      - planted = a * b | It plants {} seedlings.
      - alive = planted - c | That leaves {} seedlings.
  ferry:
    text: A ferry carries {a} cars in June and {b} cars in July. The fare is ${c} a car. How much does it collect?
    numbers: {a: [2100, 9400], b: [3100, 9800], c: [27, 94]}
    steps:
      - cars = a + b | It carries {} cars.
      - fares = cars * c | It collects {} dollars.
  freight:
    text: A train carries {a} beams of {b} kg each and {c} pipes of {d} kg each. How many kg does it carry?
    numbers: {a: [120, 870], b: [210, 940], c: [130, 790], d: [34, 98]}
    steps:
      - beams = a * b | The beams weigh {} kg.
      - pipes = c * d | The pipes weigh {} kg.
      - load = beams + pipes | It carries {} kg.
  prize:
    text: A club wins ${a}. It pays ${b} in tax and splits the rest equally among {c} members. How much does each member get?
    numbers: {a: [210000, 970000], b: [12000, 68000], c: [13, 47]}
    steps:
      - after_tax = a - b | After tax it has {} dollars.
      - share = after_tax / c | Each member gets {} dollars.
  hotel:
    text: A hotel rents out {a} rooms at ${b} a night for {c} nights. How much does it earn?
    numbers: {a: [112, 486], b: [83, 297], c: [17, 89]}
    steps:
      - nightly = a * b | Each night it earns {} dollars.
      - earned = nightly * c | In all it earns {} dollars.
  odometer:
    text: A bus has driven {a} km. It then drives {b} km a day for {c} days. How many km has it driven in all?
    numbers: {a: [31000, 480000], b: [187, 694], c: [34, 187]}
    steps:
      - further = b * c | It drives another {} km.
      - distance = a + further | In all it has driven {} km.
  quarry:
    text: A quarry has {a} tonnes of gravel. It sends out {b} barges of {c} tonnes each and then digs {d} more tonnes. How many tonnes does it have now?
    numbers: {a: [310000, 890000], b: [46, 187], c: [410, 1400], d: [12000, 78000]}
    steps:
      - sent = b * c | It sends out {} tonnes.
      - kept = a - sent | That leaves {} tonnes.
      - gravel = kept + d | Now it has {} tonnes.
  museum:
    text: A museum sells {a} adult passes at ${b} each and {c} child passes at ${d} each. It gives ${e} to charity. How much does it keep?
    numbers: {a: [2100, 8900], b: [23, 58], c: [1100, 4900], d: [11, 19], e: [5100, 28000]}
    steps:
      - adults = a * b | The adult passes bring {} dollars.
      - children = c * d | The child passes bring {} dollars.
      - income = adults + children | That is {} dollars.
      - kept = income - e | It keeps {} dollars.
