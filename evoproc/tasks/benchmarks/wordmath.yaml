# Model-written templates for the `wordmath` benchmark.
#   numbers: name -> [lowest, highest] or [lowest, highest, stride]
#   steps:   "name = expression | sentence", where {} stands for the worked calculation
# Numbers are drawn again until every step is a positive whole number.
train:
  bakery:
    text: A bakery makes {a} trays of {b} rolls. It sells {c} rolls in the morning and half of the rest in the afternoon. How many rolls are left?
    numbers: {a: [4, 12], b: [12, 24], c: [15, 60]}
    steps:
      - rolls_made = a * b | The bakery makes {} rolls.
      - after_morning = rolls_made - c | After the morning there are {} rolls.
      - rolls_left = after_morning / 2 | Half are sold, which leaves {} rolls.
  cinema:
    text: Cinema tickets cost ${a} for an adult and ${b} for a child. A group of {c} adults and {d} children pays with ${e}. How much change does the group get?
    numbers: {a: [11, 18], b: [5, 9], c: [2, 5], d: [3, 7], e: [150, 200, 50]}
    steps:
      - adult_cost = a * c | The adults cost {} dollars.
      - child_cost = b * d | The children cost {} dollars.
      - total_cost = adult_cost + child_cost | Together that is {} dollars.
      - change = e - total_cost | The change is {} dollars.
  overtime:
    text: A welder earns ${a} an hour for the first {b} hours of a week and ${c} more per hour after that. What does she earn in a week of {d} hours?
    numbers: {a: [14, 30], b: [30, 40, 5], c: [4, 9], d: [42, 52]}
    steps:
      - regular_pay = a * b | Her regular pay is {} dollars.
      - extra_hours = d - b | She works {} extra hours.
      - extra_rate = a + c | Each extra hour pays {} dollars.
      - extra_pay = extra_hours * extra_rate | The extra hours pay {} dollars.
      - total_pay = regular_pay + extra_pay | She earns {} dollars.
  coat:
    text: A coat costs ${a}. In a sale its price is cut by {b}%. Delivery adds ${c}. How much does it cost to buy the coat in the sale and have it delivered?
    numbers: {a: [60, 240, 20], b: [10, 45, 5], c: [4, 14]}
    steps:
      - discount = a * b / 100 | The discount is {} dollars.
      - sale_price = a - discount | The sale price is {} dollars.
      - total_cost = sale_price + c | With delivery it costs {} dollars.
  shelves:
    text: The top shelf holds {a} books. The middle shelf holds {b} times as many. The bottom shelf holds {c} fewer than the middle shelf. How many books are on the shelves in all?
    numbers: {a: [11, 30], b: [3, 5], c: [6, 25]}
    steps:
      - middle_books = a * b | The middle shelf holds {} books.
      - bottom_books = middle_books - c | The bottom shelf holds {} books.
      - all_books = a + middle_books + bottom_books | In all there are {} books.
  savings:
    text: A student wants a bicycle that costs ${a}. He already has ${b}. Each week he earns ${c} and spends ${d}. After how many weeks can he buy the bicycle?
    numbers: {a: [180, 420, 10], b: [30, 120, 5], c: [20, 45], d: [5, 15]}
    steps:
      - still_needed = a - b | He still needs {} dollars.
      - saved_weekly = c - d | Each week he saves {} dollars.
      - weeks = still_needed / saved_weekly | That takes {} weeks.
  road_trip:
    text: A van drives for {a} hours at {b} km per hour and then for {c} hours at {d} km per hour. The whole trip is {e} km. How many km are still to go?
    numbers: {a: [2, 4], b: [50, 90, 5], c: [2, 5], d: [40, 80, 5], e: [600, 900, 10]}
    steps:
      - first_leg = a * b | The first leg is {} km.
      - second_leg = c * d | The second leg is {} km.
      - km_left = e - first_leg - second_leg | There are {} km to go.
  hens:
    text: A farm has {a} hens that each lay {b} eggs a week. The farmer keeps {c} eggs and sells the rest in boxes of {d} for ${e} a box. How much does she make in a week?
    numbers: {a: [14, 40], b: [3, 5], c: [8, 30], d: [6, 12, 6], e: [2, 7]}
    steps:
      - eggs_laid = a * b | The hens lay {} eggs.
      - eggs_sold = eggs_laid - c | She sells {} eggs.
      - boxes = eggs_sold / d | They fill {} boxes.
      - income = boxes * e | She makes {} dollars.
  ages:
    text: A mother is {a} times as old as her son. In {b} years the son will be {c}. How old will the mother be then?
    numbers: {a: [3, 5], b: [2, 8], c: [13, 19]}
    steps:
      - son_now = c - b | The son is now {} years old.
      - mother_now = son_now * a | The mother is now {} years old.
      - mother_then = mother_now + b | By then she will be {} years old.
  tank:
    text: A tank holds {a} litres when full and now has {b} litres in it. A hose adds {c} litres a minute while a leak loses {d} litres a minute. How many minutes until the tank is full?
    numbers: {a: [200, 600, 20], b: [40, 150, 10], c: [12, 30], d: [2, 8]}
    steps:
      - litres_missing = a - b | The tank lacks {} litres.
      - net_rate = c - d | It gains {} litres a minute.
      - minutes = litres_missing / net_rate | Filling takes {} minutes.
  school_bus:
    text: A school has {a} classes of {b} pupils. On the day of a trip {c} pupils stay home and {d} teachers come along. Each bus seats {e} people. How many buses are filled?
    numbers: {a: [5, 12], b: [20, 30], c: [3, 19], d: [6, 15], e: [30, 50, 5]}
    steps:
      - pupils = a * b | The school has {} pupils.
      - travellers = pupils - c + d | There are {} people on the trip.
      - buses = travellers / e | They fill {} buses.
  candles:
    text: A trader buys {a} candles for ${b} each. {c} of them break, and she sells the others for ${d} each. What is her profit?
    numbers: {a: [30, 80, 5], b: [2, 5], c: [3, 12], d: [6, 11]}
    steps:
      - cost = a * b | The candles cost {} dollars.
      - candles_sold = a - c | She sells {} candles.
      - income = candles_sold * d | They bring in {} dollars.
      - profit = income - cost | Her profit is {} dollars.
  novel:
    text: A novel has {a} pages. A reader gets through {b} pages a day for {c} days. She wants to finish it in {d} more days. How many pages a day must she read?
    numbers: {a: [240, 520, 4], b: [15, 35], c: [3, 8], d: [4, 9]}
    steps:
      - pages_read = b * c | She has read {} pages.
      - pages_left = a - pages_read | There are {} pages left.
      - pages_daily = pages_left / d | She must read {} pages a day.
  fence:
    text: A rectangular garden is {a} metres wide and {b} metres longer than it is wide. Fencing costs ${c} a metre. How much does it cost to fence all the way around it?
    numbers: {a: [6, 20], b: [3, 12], c: [4, 15]}
    steps:
      - length = a + b | The garden is {} metres long.
      - perimeter = 2 * (a + length) | The way around is {} metres.
      - fence_cost = perimeter * c | The fence costs {} dollars.
  club:
    text: A club has {a} members, and {b}% of them are juniors. Of the members who are not juniors, {c}% play in a team. How many members are neither juniors nor in a team?
    numbers: {a: [80, 400, 20], b: [20, 40, 5], c: [10, 75, 5]}
    steps:
      - juniors = a * b / 100 | There are {} juniors.
      - seniors = a - juniors | The other members number {}.
      - team_players = seniors * c / 100 | Of those, {} play in a team.
      - neither = seniors - team_players | That leaves {} members.
  phone_plan:
    text: A phone plan costs ${a} a month and includes {b} GB of data. Each extra GB costs ${c}. A customer uses {d} GB every month. What does he pay over {e} months?
    numbers: {a: [15, 40], b: [5, 10], c: [2, 6], d: [11, 20], e: [3, 12]}
    steps:
      - extra_data = d - b | He uses {} extra GB a month.
      - extra_cost = extra_data * c | That costs {} dollars.
      - monthly_bill = a + extra_cost | His monthly bill is {} dollars.
      - total_paid = monthly_bill * e | In all he pays {} dollars.
  quiz:
    text: A quiz has {a} questions. A right answer earns {b} points and a wrong answer loses {c} points. A team answers every question and gets {d} wrong. What is its score?
    numbers: {a: [20, 50, 5], b: [4, 10], c: [2, 3], d: [4, 12]}
    steps:
      - right_answers = a - d | The team gets {} right.
      - points_won = right_answers * b | It earns {} points.
      - points_lost = d * c | It loses {} points.
      - score = points_won - points_lost | Its score is {}.
  dinner:
    text: At a restaurant {a} friends order {b} pizzas at ${c} each and drinks for ${d} in all. They use a ${e} voucher and split the rest equally. How much does each friend pay?
    numbers: {a: [4, 8], b: [2, 5], c: [11, 19], d: [12, 36], e: [10, 25, 5]}
    steps:
      - pizza_cost = b * c | The pizzas cost {} dollars.
      - bill = pizza_cost + d - e | With drinks and the voucher the bill is {} dollars.
      - share = bill / a | Each friend pays {} dollars.
  printers:
    text: One printer prints {a} pages a minute and another prints {b} pages a minute. The first works alone for {c} minutes, then both work for {d} minutes. How many pages are printed?
    numbers: {a: [12, 30], b: [15, 40], c: [3, 10], d: [5, 15]}
    steps:
      - pages_alone = a * c | The first prints {} pages alone.
      - joint_rate = a + b | Together they print {} pages a minute.
      - pages_together = joint_rate * d | That gives {} pages.
      - all_pages = pages_alone + pages_together | In all {} pages are printed.
  marbles:
    text: A boy gives {a} marbles to each of his {b} cousins and then wins {c} marbles in a game. He now has {d} marbles. How many did he have at first?
    numbers: {a: [4, 12], b: [3, 7], c: [8, 25], d: [30, 80]}
    steps:
      - before_game = d - c | Before the game he had {} marbles.
      - given_away = a * b | He gave away {} marbles.
      - at_first = before_game + given_away | At first he had {} marbles.
  flour:
    text: A recipe for {a} pancakes needs {b} grams of flour. A cook has {c} grams of flour and wants to make {d} pancakes. How many more grams does he need?
    numbers: {a: [4, 12, 2], b: [120, 360, 20], c: [150, 500, 50], d: [18, 40]}
    steps:
      - grams_each = b / a | Each pancake needs {} grams.
      - grams_needed = grams_each * d | He needs {} grams in all.
      - grams_short = grams_needed - c | He is {} grams short.
  laptop:
    text: A laptop costs ${a} in cash. On a payment plan it costs ${b} down and ${c} a month for {d} months. How much more does the plan cost than cash?
    numbers: {a: [500, 900, 50], b: [100, 250, 25], c: [40, 85, 5], d: [8, 18, 2]}
    steps:
      - instalments = c * d | The monthly payments come to {} dollars.
      - plan_cost = instalments + b | The plan costs {} dollars.
      - extra_cost = plan_cost - a | That is {} dollars more.
  swimmer:
    text: A swimmer does {a} lengths on each of {b} weekdays and twice as many on Saturday. The pool is {c} metres long. How many metres does she swim that week?
    numbers: {a: [8, 24], b: [3, 5], c: [20, 50, 5]}
    steps:
      - weekday_lengths = a * b | On weekdays she does {} lengths.
      - saturday_lengths = a * 2 | On Saturday she does {} lengths.
      - all_lengths = weekday_lengths + saturday_lengths | That is {} lengths.
      - metres = all_lengths * c | She swims {} metres.
  test_average:
    text: A pupil scored {a}, {b} and {c} on her first three tests. What must she score on the fourth test to have an average of {d}?
    numbers: {a: [62, 90], b: [62, 90], c: [62, 90], d: [72, 80]}
    steps:
      - points_needed = d * 4 | She needs {} points in all.
      - points_so_far = a + b + c | She has {} points.
      - fourth_score = points_needed - points_so_far | She must score {}.
test:
  orchard:
    text: An orchard has {a} rows of {b} trees. A storm fells {c} trees. Each remaining tree gives {d} kg of pears, which are packed in crates of {e} kg. How many crates are filled?
    numbers: {a: [5, 12], b: [8, 16], c: [3, 19], d: [12, 30, 2], e: [10, 25, 5]}
    steps:
      - trees = a * b | The orchard had {} trees.
      - trees_left = trees - c | After the storm it has {} trees.
      - harvest = trees_left * d | They give {} kg.
      - crates = harvest / e | That fills {} crates.
  parking:
    text: A car park charges ${a} for the first hour and ${b} for each further hour. A driver parks for {c} hours a day on {d} days. How much does she pay?
    numbers: {a: [5, 9], b: [2, 4], c: [4, 9], d: [3, 12]}
    steps:
      - further_hours = c - 1 | Each day has {} further hours.
      - daily_cost = a + further_hours * b | A day costs {} dollars.
      - total_cost = daily_cost * d | She pays {} dollars.
  train_stops:
    text: A train leaves with {a} passengers. At the first stop {b} get off and {c} get on. At the second stop a third of those on board get off. How many passengers remain?
    numbers: {a: [90, 240], b: [15, 50], c: [10, 60]}
    steps:
      - after_first = a - b + c | After the first stop there are {} passengers.
      - getting_off = after_first / 3 | At the second stop {} get off.
      - remaining = after_first - getting_off | That leaves {} passengers.
  rent:
    text: A tenant pays ${a} a month in rent. After {b} months the rent rises by {c}%. How much does he pay in all over {d} months?
    numbers: {a: [400, 900, 100], b: [3, 6], c: [5, 20, 5], d: [8, 12]}
    steps:
      - new_rent = a + a * c / 100 | The new rent is {} dollars.
      - later_months = d - b | He pays it for {} months.
      - total_rent = a * b + later_months * new_rent | In all he pays {} dollars.
  stamps:
    text: A collector has {a} French stamps. She has {b} more Spanish stamps than French ones, and {c} times as many Italian stamps as Spanish ones. How many stamps does she have?
    numbers: {a: [14, 45], b: [6, 20], c: [2, 5]}
    steps:
      - spanish = a + b | She has {} Spanish stamps.
      - italian = spanish * c | She has {} Italian stamps.
      - all_stamps = a + spanish + italian | In all she has {} stamps.
  paint:
    text: A hall has {a} walls, each {b} metres long and {c} metres high. A tin of paint covers {d} square metres and costs ${e}. How much does the paint for all the walls cost?
    numbers: {a: [4, 6], b: [5, 12], c: [2, 4], d: [8, 20], e: [11, 25]}
    steps:
      - wall_area = b * c | Each wall is {} square metres.
      - total_area = wall_area * a | The walls cover {} square metres.
      - tins = total_area / d | That takes {} tins.
      - paint_cost = tins * e | The paint costs {} dollars.
  fundraiser:
    text: A choir needs ${a} for a tour. It sells {b} cakes at ${c} each and receives a gift of ${d}. How many concert tickets at ${e} each must it sell to raise the rest?
    numbers: {a: [500, 1200, 50], b: [20, 60, 5], c: [3, 8], d: [50, 200, 10], e: [10, 25]}
    steps:
      - cake_income = b * c | The cakes raise {} dollars.
      - still_needed = a - cake_income - d | The choir still needs {} dollars.
      - tickets = still_needed / e | It must sell {} tickets.
  dog_food:
    text: A kennel has {a} large dogs and {b} small dogs. A large dog eats {c} cups of food a day and a small dog eats {d} cups. How many days will {e} cups of food last?
    numbers: {a: [3, 9], b: [4, 12], c: [4, 7], d: [2, 3], e: [200, 700, 10]}
    steps:
      - large_cups = a * c | The large dogs eat {} cups a day.
      - small_cups = b * d | The small dogs eat {} cups a day.
      - daily_cups = large_cups + small_cups | Together they eat {} cups a day.
      - days = e / daily_cups | The food lasts {} days.
  notebooks:
    text: A shopper spends ${a} on {b} notebooks and some pens. A notebook costs ${c} and a pen costs ${d}. How many items does he buy in all?
    numbers: {a: [50, 120], b: [4, 9], c: [5, 8], d: [2, 4]}
    steps:
      - notebook_cost = b * c | The notebooks cost {} dollars.
      - pen_cost = a - notebook_cost | The pens cost {} dollars.
      - pens = pen_cost / d | He buys {} pens.
      - items = pens + b | That makes {} items.
  bulbs:
    text: A factory makes {a} bulbs an hour for {b} hours. Testing shows that {c}% are faulty. The good bulbs are packed in boxes of {d}. How many boxes are packed?
    numbers: {a: [50, 200, 25], b: [4, 9], c: [5, 20, 5], d: [6, 20]}
    steps:
      - bulbs_made = a * b | The factory makes {} bulbs.
      - faulty = bulbs_made * c / 100 | Of these, {} are faulty.
      - good_bulbs = bulbs_made - faulty | That leaves {} good bulbs.
      - boxes = good_bulbs / d | They fill {} boxes.
  hike:
    text: A hiker walks {a} km uphill at {b} km per hour, rests for {c} minutes, and walks the same way down at {d} km per hour. How many minutes does the outing take?
    numbers: {a: [6, 24], b: [2, 3], c: [15, 50, 5], d: [4, 6]}
    steps:
      - hours_up = a / b | The way up takes {} hours.
      - hours_down = a / d | The way down takes {} hours.
      - minutes = (hours_up + hours_down) * 60 + c | With the rest that is {} minutes.
  theatre:
    text: A theatre has {a} rows of {b} seats. Seats in the first {c} rows cost ${d} and all other seats cost ${e}. How much does a sold-out show bring in?
    numbers: {a: [10, 20], b: [10, 25, 5], c: [2, 6], d: [20, 40, 5], e: [8, 15]}
    steps:
      - front_income = c * b * d | The front rows bring in {} dollars.
      - other_rows = a - c | There are {} other rows.
      - other_income = other_rows * b * e | They bring in {} dollars.
      - income = front_income + other_income | The show brings in {} dollars.
