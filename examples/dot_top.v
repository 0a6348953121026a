// Drives `dot` from hand-written Verilog: the dot product of two vectors of 128 values.
// docs/using.md has the commands that make dot.v, a.hex and b.hex.
module dot_top;
  localparam BLOCKS = 4;

  // A word is one block: 32 elements of 6 bits, then the 5-bit exponent.
  reg [196:0] a [0:BLOCKS-1];
  reg [196:0] b [0:BLOCKS-1];
  reg clk = 0, rst = 1;
  integer sent = 0;

  wire valid = !rst && sent < BLOCKS;
  wire ready, done, overflow;
  wire [31:0] y;

  dot_bbfp4_2 dot (
    .clk(clk), .rst(rst),
    .i_valid(valid), .i_ready(ready), .i_last(sent == BLOCKS - 1),
    .i_a(a[sent][191:0]), .i_a_exponent(a[sent][196:192]),
    .i_b(b[sent][191:0]), .i_b_exponent(b[sent][196:192]),
    .o_valid(done), .o_ready(1'b1), .o_y(y), .o_overflow(overflow)
  );

  initial begin
    $readmemh("a.hex", a);
    $readmemh("b.hex", b);
  end

  always #5 clk = !clk;

  always @(posedge clk) begin
    rst <= 0;
    if (valid && ready) sent <= sent + 1;
    if (done) begin
      $display("FP32 bits: %h", y);
      $finish;
    end
  end
endmodule
